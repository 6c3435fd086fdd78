#include "probes/watch/rank_logs.h"

#include <fstream>
#include <set>

#include "probes/core/rule.h"
#include "probes/rules/registry.h"

namespace culprit::probes::watch {
namespace {

constexpr std::string_view kPrefix = "rank-", kExtension = ".log";

template <class Part>
std::optional<Part> read_line(const std::filesystem::path& file, int number) {
  std::ifstream stream(file, std::ios::binary);
  std::string line;
  for (int i = 0; i <= number; ++i) std::getline(stream, line);
  Part part;
  return stream.good() && read_evidence(parse_record(line), part) ? std::optional(std::move(part))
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
  for (const std::filesystem::path& file : entries_of(launch)) {
    if (!file.filename().string().starts_with(kPrefix) || file.extension() != kExtension) continue;
    const auto known = places_.find(file);
    if (known != places_.end() && logs_[known->second].has_ended) continue;
    std::optional<RankLog> log = read_line<RankLog>(file, 0);
    if (!log) continue;
    log->details = [file, details = std::make_shared<std::optional<RankDetails>>()]() -> const RankDetails& {
      if (!*details) *details = read_line<RankDetails>(file, 1).value_or(RankDetails());
      return **details;
    };
    if (known == places_.end()) logs_.emplace_back();
    logs_[places_.emplace(file, logs_.size() - 1).first->second] = std::move(*log);
  }
}

void RankLogs::read_folder(const std::filesystem::path& folder) {
  for (const std::filesystem::path& launch : entries_of(folder)) read_launch(launch);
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

}  // namespace culprit::probes::watch
