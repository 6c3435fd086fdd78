#include "probes/watch/rank_logs.h"

#include <fstream>
#include <set>

#include "probes/core/rule.h"
#include "probes/rules/registry.h"

namespace culprit::probes::watch {
namespace {

constexpr std::string_view kPrefix = "rank-", kExtension = ".log";

std::vector<std::filesystem::path> logs_in(const std::filesystem::path& launch) {
  std::vector<std::filesystem::path> files = entries_of(launch);
  std::erase_if(files, [](const std::filesystem::path& file) {
    return !file.filename().string().starts_with(kPrefix) || file.extension() != kExtension;
  });
  return files;
}

/// Empty unless it is there whole.
std::string read_line(const std::filesystem::path& file, int number) {
  std::ifstream stream(file, std::ios::binary);
  std::string line;
  for (int i = 0; i <= number; ++i) std::getline(stream, line);
  return stream.good() ? line : "";
}

template <class Part>
std::optional<Part> parse_part(const std::string& line) {
  Part part;
  return !line.empty() && read_evidence(parse_record(line), part) ? std::optional(std::move(part))
                                                                  : std::nullopt;
}

}  // namespace

bool publish_log(const std::filesystem::path& launch, std::int64_t pid, const RankLog& log,
                 const RankDetails& details) {
  return replace_lines(launch / fmt::format("{}{}{}", kPrefix, pid, kExtension),
                       {write_evidence(log), write_evidence(details)});
}

bool Compared::is_among(Records records) const {
  return std::ranges::any_of(records,
                             [&](const Record& record) { return record.fields.value("key", Json()) == key; });
}

void RankLogs::read_launch(const std::filesystem::path& launch) {
  for (const std::filesystem::path& file : logs_in(launch)) {
    const auto known = files_.find(file);
    if (known != files_.end() && logs_[known->second.index].has_ended) continue;
    // By its text, since a network file system may give an old size and time.
    const std::string line = read_line(file, 0);
    const std::size_t hash = std::hash<std::string>()(line);
    if (known != files_.end() && known->second.hash == hash) continue;
    if (const auto old = set_aside_.find(file); old != set_aside_.end() && old->second == hash) continue;
    std::optional<RankLog> log = parse_part<RankLog>(line);
    if (!log) continue;
    log->details = [file, details = std::make_shared<std::optional<RankDetails>>()]() -> const RankDetails& {
      if (!*details) *details = parse_part<RankDetails>(read_line(file, 1)).value_or(RankDetails());
      return **details;
    };
    const std::size_t index = known != files_.end() ? known->second.index : logs_.size();
    if (index == logs_.size()) logs_.emplace_back();
    logs_[index] = std::move(*log);
    files_[file] = {index, hash};
  }
}

void RankLogs::read_folder(const std::filesystem::path& folder) {
  for (const std::filesystem::path& launch : entries_of(folder)) read_launch(launch);
}

void RankLogs::set_aside(const std::filesystem::path& folder) {
  for (const std::filesystem::path& launch : entries_of(folder)) {
    for (const std::filesystem::path& file : logs_in(launch))
      set_aside_[file] = std::hash<std::string>()(read_line(file, 0));
  }
}

std::vector<Compared> RankLogs::compare() const {
  // A rank's first group is that of its whole job.
  std::map<std::string, std::vector<Group>> jobs;
  for (Group& group : groups_among(logs_)) jobs[group[0].log->groups[0].key].push_back(std::move(group));
  std::vector<Compared> found;
  for (const auto& [job, groups] : jobs) {
    for (const Rule* rule : all_rules()) {
      if (std::optional<Incident> incident = rule->compare != nullptr ? rule->compare(groups) : std::nullopt)
        found.push_back({fmt::format("{}:{}", rule->name, job), std::move(*incident)});
    }
  }
  return found;
}

std::vector<std::int64_t> RankLogs::missing_ranks() const {
  std::set<std::int64_t> missing;
  std::set<std::pair<std::string_view, std::size_t>> seen;
  for (const RankLog& log : logs_) {
    for (const GroupLog& group : log.groups) {
      if (seen.emplace(group.key, group.ranks.size()).second)
        missing.insert(group.ranks.begin(), group.ranks.end());
    }
  }
  for (const RankLog& log : logs_) missing.erase(log.rank);
  return {missing.begin(), missing.end()};
}

std::string RankLogs::why_not_compared() const {
  if (const std::vector<std::int64_t> missing = missing_ranks(); !missing.empty())
    return "there is no log of " + ranks_text(missing) + "; give all nodes one --dir";
  std::size_t logged = 0, compared = 0;
  for (const RankLog& log : logs_) logged += log.groups.size();
  for (const Group& group : groups_among(logs_)) compared += group.size();
  return compared < logged ? "two jobs used one address and port at once; give each its own port" : "";
}

}  // namespace culprit::probes::watch
