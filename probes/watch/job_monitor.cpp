#include "probes/watch/job_monitor.h"

#include "probes/watch/records.h"

namespace culprit::probes::watch {
namespace {

/// A picture is taken early, since Ctrl-C reaches the program as soon as it reaches us.
constexpr double kSecondsToPicture = 1;
/// Logs are published often at first, where most faults are, and then ever less often.
constexpr double kLeastSecondsBetweenLogs = 0.25, kMostSecondsBetweenLogs = 60, kShareOfAge = 0.05;
/// Publishing and comparing each take at most this share of one core.
constexpr double kShareOfCore = 0.02;
/// For the ranks to come to rest, and for the rest of them to be heard.
constexpr double kSecondsToSettle = 1.5;

}  // namespace

/// The other ranks will be told to end, and leave for that reason.
void JobMonitor::note_failure(const Followed& failed) {
  const double time = failed.journal.failed_at() != 0 ? failed.journal.failed_at() : failed.last_seen;
  for (auto& [pid, other] : followed_) {
    if (other.journal.job() == failed.journal.job()) other.trouble_at = std::min(other.trouble_at, time);
  }
}

void JobMonitor::follow(const Processes& processes, double now) {
  for (const auto& [pid, process] : processes) {
    auto known = followed_.find(pid);
    if (known == followed_.end() || known->second.process.stack != process.stack) {
      std::optional<JournalReader> journal =
          process.torch == Torch::Hooked ? JournalReader::of(pid) : std::nullopt;
      if (!journal) continue;
      known = followed_.insert_or_assign(pid, Followed{std::move(*journal), process, now}).first;
      if (began_ == 0) began_ = moved_at_ = now;
    }
    known->second.process = process;
    known->second.last_seen = now;
  }
  std::uint64_t pulse = 0;
  for (auto& [pid, followed] : followed_) {
    followed.journal.catch_up();
    pulse += followed.journal.pulse();
    const std::optional<std::int64_t> rank = followed.journal.rank();
    has_ranks_ |= rank.has_value();
    has_rank_zero_ |= rank == 0;
    if (followed.last_seen == now || std::exchange(followed.has_ended, true) || !rank) continue;
    if (!followed.journal.has_finished()) note_failure(followed);
    has_unpublished_ = true;
    published_at_ = 0;
  }
  if (std::exchange(pulse_, pulse) != pulse) {
    has_unpublished_ = true;
    if (!is_ending_) moved_at_ = now;
  }
}

Whereabouts JobMonitor::picture_of(pid_t pid, const Followed& followed) const {
  Whereabouts found = whereabouts_of(pid, followed.journal);
  const auto parent = followed_.find(followed.process.parent);
  if (followed.process.is_data_worker() && parent != followed_.end()) {
    const std::optional<std::int64_t> rank = parent->second.journal.rank();
    found.role = rank ? "a DataLoader worker of rank" : "a DataLoader worker of process";
    found.numbers = {rank.value_or(parent->first)};
  }
  return found;
}

void JobMonitor::note_quiet(double now, News& news) {
  const double quiet = now - moved_at_;
  if (began_ == 0 || quiet < std::min(kSecondsToPicture, hang_after_)) {
    if (std::exchange(is_picture_published_, false)) publish_stall(launch_, {});
    picture_.clear();
    is_stalled_ = false;
    return;
  }
  const bool has_stalled = !is_stalled_ && quiet >= hang_after_;
  if (!has_stalled && now - pictured_at_ < std::max(kSecondsToPicture, std::min(quiet, hang_after_) / 4))
    return;
  pictured_at_ = now;
  picture_.clear();
  for (auto& [pid, followed] : followed_) {
    if (followed.has_ended && !followed.process.is_data_worker()) continue;
    followed.is_in_collective = picture_.emplace_back(picture_of(pid, followed)).is_in_collective;
  }
  if (quiet < hang_after_ / 2) return;
  publish_stall(launch_, picture_);
  is_picture_published_ = true;
  if (!has_stalled) return;
  is_stalled_ = has_unpublished_ = true;
  published_at_ = 0;
  Stall stall = read_stall(launch_.parent_path(), moved_at_);
  if (std::exchange(last_told_, lines_of(stall)) != last_told_) news.stall = std::move(stall);
}

void JobMonitor::publish(double now, News& news) {
  for (auto& [pid, followed] : followed_) {
    std::optional<JournalReader::Snapshot> snapshot =
        followed.journal.rank() ? followed.journal.snapshot(followed.trouble_at) : std::nullopt;
    if (!snapshot) continue;
    RankLog& log = snapshot->log;
    log.started = followed.started;
    log.updated = followed.last_seen;
    log.has_ended = followed.has_ended;
    if (snapshot->last_used != nullptr)
      snapshot->last_used->is_awaited = is_stalled_ && followed.is_in_collective;
    news.has_lost_logs |= !publish_log(launch_, pid, log, snapshot->details) && followed.has_ended;
  }
  has_unpublished_ = false;
  published_at_ = now;
  publishing_took_ = unix_time() - now;
}

void JobMonitor::compare(double now, bool is_last, News& news) {
  // Were every node to read all logs all the time, a large job would swamp its file system.
  if (has_rank_zero_ || is_last) {
    logs_.read_folder(launch_.parent_path());
  } else {
    logs_.read_launch(launch_);
  }
  for (Compared& compared : logs_.compare()) {
    double& since = suspected_since_.try_emplace(compared.key, now).first->second;
    if (since == HUGE_VAL || (!is_last && now - since < kSecondsToSettle)) continue;
    since = HUGE_VAL;
    news.findings.push_back(std::move(compared));
  }
  compared_at_ = unix_time();
  comparing_took_ = compared_at_ - now;
}

JobMonitor::News JobMonitor::look(const Processes& processes, bool is_ending) {
  const double now = unix_time();
  News news;
  if (is_ending && !std::exchange(is_ending_, true)) {
    for (auto& [pid, each] : followed_)
      each.trouble_at = std::min(each.trouble_at, now - kLeastSecondsBetweenLogs);
    publish_stall(launch_, picture_);
  }
  follow(processes, now);
  if (!is_ending_) note_quiet(now, news);

  // A job that has just come to rest may be stuck, and is not kept waiting for its turn.
  const double usual =
      std::clamp((now - began_) * kShareOfAge, kLeastSecondsBetweenLogs, kMostSecondsBetweenLogs);
  const double pause =
      now - moved_at_ > std::max(kSecondsToPicture, usual / 8) ? kLeastSecondsBetweenLogs : usual;
  if (has_ranks_ && has_unpublished_ &&
      now - published_at_ > std::max(pause, publishing_took_ / kShareOfCore))
    publish(now, news);
  if (has_ranks_ && now - compared_at_ > std::max(pause, comparing_took_ / kShareOfCore))
    compare(unix_time(), false, news);

  // A worker that has died stays in the picture for as long as its parent has not noticed.
  std::erase_if(followed_, [&](const auto& entry) {
    const auto& [pid, followed] = entry;
    return followed.has_ended && (followed.journal.rank() ? !has_unpublished_ : state_of(pid) != "dead");
  });
  return news;
}

JobMonitor::News JobMonitor::finish() {
  News news;
  if (!is_ending_) publish_stall(launch_, {});
  if (!has_ranks_) return news;
  publish(unix_time(), news);
  compare(unix_time(), true, news);
  return news;
}

Stall JobMonitor::last_stall() const {
  return is_ending_ && !picture_.empty() ? read_stall(launch_.parent_path(), moved_at_) : Stall();
}

}  // namespace culprit::probes::watch
