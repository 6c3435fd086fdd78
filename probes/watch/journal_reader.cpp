#include "probes/watch/journal_reader.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <thread>

#include "probes/watch/records.h"

namespace culprit::probes::watch {
namespace {

constexpr int kTries = 20;
/// Of each group. Ranks that wait for each other are never this far apart.
constexpr std::size_t kCollectivesKept = 512;

std::string name_in(const std::array<char, 16>& characters) {
  return {characters.begin(), std::ranges::find(characters, '\0')};
}

Collective collective_of(const Journal::Collective& entry) {
  Collective collective{.op = name_in(entry.op), .dtype = name_in(entry.dtype), .waypoint = entry.waypoint};
  collective.shape.assign(entry.shape.begin(),
                          entry.shape.begin() + std::clamp<int>(entry.axes, 0, entry.shape.size()));
  if (entry.elements >= 0) collective.elements = entry.elements;
  if (entry.root >= 0) collective.root = entry.root;
  return collective;
}

void add_collectives(const Journal::Exchanges& exchanges, GroupLog& group) {
  const std::int64_t oldest = std::max<std::int64_t>(exchanges.count - Journal::kCollectives, 0);
  for (std::int64_t i = exchanges.count; i-- > oldest && group.latest.size() < kCollectivesKept;) {
    const Journal::Collective& entry = exchanges.ring[i % Journal::kCollectives];
    if (entry.group != group.number) continue;
    const Collective collective = collective_of(entry);
    group.latest.push_back(std::ranges::find(group.kinds, collective) - group.kinds.begin());
    if (group.latest.back() == std::ssize(group.kinds)) group.kinds.push_back(collective);
    group.steps.push_back(entry.step);
  }
  std::ranges::reverse(group.latest);
  std::ranges::reverse(group.steps);
}

void add_replica(const Journal::Replica& replica, const ReplicaFacts& facts,
                 JournalReader::Snapshot& snapshot) {
  ReplicaLog& log =
      snapshot.log.replicas.emplace_back(ReplicaLog{facts.group, facts.made_after, replica.averagings});
  RankDetails::Replica& details = snapshot.details.replicas.emplace_back(RankDetails::Replica{facts});
  for (const Journal::Checksum& checksum : replica.checksums) {
    // Its parameters may not have been defined yet.
    if (checksum.parameters <= 0 || checksum.parameters != std::ssize(facts.parameters)) continue;
    const auto norms = std::span(checksum.norms).first(std::min(checksum.parameters, Journal::kNorms));
    const std::string_view bytes(reinterpret_cast<const char*>(norms.data()), norms.size_bytes());
    log.checksums.push_back({checksum.moment, fmt::format("{:x}", std::hash<std::string_view>()(bytes))});
    details.norms.push_back({checksum.moment.round, {norms.begin(), norms.end()}});
  }
  std::ranges::sort(log.checksums, {}, &ChecksumMoment::round);
}

}  // namespace

std::optional<JournalReader> JournalReader::of(pid_t pid) {
  const std::string wanted = fmt::format("/memfd:{}{} ", Journal::kName, pid);
  for (const std::filesystem::path& descriptor : entries_of(fmt::format("/proc/{}/fd", pid))) {
    std::error_code gone;
    if (!read_symlink(descriptor, gone).string().starts_with(wanted)) continue;
    const int file = open(descriptor.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) continue;
    const bool is_whole = lseek(file, 0, SEEK_END) == sizeof(Journal);
    void* memory = is_whole ? mmap(nullptr, sizeof(Journal), PROT_READ, MAP_SHARED, file, 0) : MAP_FAILED;
    close(file);
    if (memory != MAP_FAILED)
      return JournalReader(
          {static_cast<Journal*>(memory), [](Journal* mapped) { munmap(mapped, sizeof(Journal)); }});
  }
  return std::nullopt;
}

void JournalReader::catch_up() {
  const std::string_view text(journal_->text.data(),
                              std::min(journal_->text_size.load(), journal_->text.size()));
  for (std::size_t end = 0; (end = text.find('\n', text_read_)) != text.npos; text_read_ = end + 1) {
    Json line = Json::parse(text.substr(text_read_, end - text_read_), nullptr, false);
    if (!line.is_object()) continue;
    const auto number = read_evidence<std::int64_t>(line["number"]);
    if (line["define"] == "libraries") library_folders_ = read_evidence<std::vector<std::string>>(line["as"]);
    if (line["define"] == "waypoint") waypoints_[number] = read_evidence<Waypoint>(line["as"]);
    if (line["define"] == "group") groups_[number] = read_evidence<GroupFacts>(line["as"]);
    if (line["define"] == "replica") replicas_[number] = read_evidence<ReplicaFacts>(line["as"]);
  }
}

std::optional<std::int64_t> JournalReader::rank() const {
  return groups_.empty() ? std::nullopt : std::optional(groups_.rbegin()->second.own_rank);
}

bool JournalReader::is_users(const std::string& file) const {
  return !file.starts_with("<frozen") &&
         std::ranges::none_of(library_folders_,
                              [&](const std::string& folder) { return file.starts_with(folder); });
}

std::optional<JournalReader::Snapshot> JournalReader::snapshot(double until) const {
  const auto exchanges = std::make_unique<Journal::Exchanges>();
  for (int tries = 0;; std::this_thread::yield()) {
    if (++tries > kTries) return std::nullopt;
    const std::uint64_t version = journal_->version;
    *exchanges = journal_->exchanges;
    std::atomic_thread_fence(std::memory_order_acquire);
    if (version % 2 == 0 && journal_->version == version) break;
  }

  Snapshot snapshot{{.rank = rank().value_or(0), .receives_from_any = exchanges->receives_from_any}};
  snapshot.log.groups.reserve(groups_.size());
  for (const auto& [number, facts] : groups_) {
    const Journal::Group& state = exchanges->groups.at(number);
    GroupLog& group = snapshot.log.groups.emplace_back(GroupLog{facts, number, state.collectives});
    add_collectives(*exchanges, group);
    const double left_at = state.destroyed_at != 0 ? state.destroyed_at : exchanges->finished_at;
    group.was_left = left_at != 0 && left_at < until;
    if (exchanges->count > 0 &&
        exchanges->ring[(exchanges->count - 1) % Journal::kCollectives].group == number)
      snapshot.last_used = &group;
  }
  for (const Journal::Replica& replica : exchanges->replicas) {
    if (const auto facts = replicas_.find(replica.number); facts != replicas_.end())
      add_replica(replica, facts->second, snapshot);
  }
  for (const std::uint64_t digest : exchanges->batches)
    snapshot.log.batches.push_back(digest != 0 ? fmt::format("{:x}", digest) : "");
  for (const auto& [number, waypoint] : waypoints_)
    snapshot.details.waypoints.push_back({waypoint, journal_->visits.at(number)});
  return snapshot;
}

}  // namespace culprit::probes::watch
