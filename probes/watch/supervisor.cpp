#include "probes/watch/supervisor.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "engine/config/input_error.h"
#include "engine/config/temporary_folder.h"
#include "probes/watch/assert_filter.h"
#include "probes/watch/hook.h"
#include "probes/watch/merge.h"
#include "probes/watch/verdict.h"

namespace culprit::probes::watch {
namespace {

namespace fs = std::filesystem;

/// The records may be on a network file system, which tells of no changes.
constexpr int kPollMilliseconds = 50;
constexpr double kSecondsForOthersToSpeak = 2;
constexpr double kSecondsToEndPolitely = 5;

fs::path make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error)
    throw engine::InputError(fmt::format("cannot write to {}: {}", folder.string(), error.message()));
  return fs::absolute(folder);
}

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

class Supervisor {
 public:
  explicit Supervisor(const WatchOptions& options)
      : options_(options),
        folder_(make_folder(options.folder.empty() ? scratch_.folder() / "records" : options.folder)),
        reader_(folder_) {
    // What is there already belongs to other jobs, or to nodes of this one that have done nothing yet.
    if (std::ranges::count(reader_.read_new(), "exit", &Record::kind) > 0) {
      options.on_warning(
          fmt::format("{} holds an earlier job, which `culprit report` will merge with this one",
                      options.folder.string()));
    }
  }

  Report run() {
    Environment changes = install_hooks(fs::absolute(scratch_.folder() / "hook"));
    if (!options_.repro_folder.empty()) changes["CULPRIT_WATCH_REPRO"] = make_folder(options_.repro_folder);
    if (options_.sync_every_launch) changes["CULPRIT_SYNC"] = "all";
    changes["CULPRIT_WATCH_DIR"] = launch_ =
        make_folder(folder_ / fmt::format("{}-{}-{:.0f}", host_name(), getpid(), 1000 * unix_time()));
    note("launch", {{"command", options_.command}, {"host", host_name()}});

    if (options_.fold_asserts) filter_.emplace();
    std::optional<Child> child;
    try {
      child.emplace(options_.command, changes, filter_ ? filter_->input() : STDERR_FILENO);
    } catch (const engine::InputError& error) {
      note("unstarted", {{"reason", error.what()}});
    }
    if (child) record_exit(wait_for(*child), *child);
    filter_.reset();
    read_records();
    return report_on(records_, launch_.filename());
  }

 private:
  int wait_for(Child& child) {
    while (true) {
      pollfd events[] = {{child.descriptor(), POLLIN}, {filter_ ? filter_->descriptor() : -1, POLLIN}};
      poll(events, std::size(events), kPollMilliseconds);
      const std::optional<int> status = child.attend();
      if (filter_) filter_->pump();
      if (status) return *status;
      if (unix_time() - last_look_ < kPollMilliseconds / 1000.0) continue;
      last_look_ = unix_time();
      record_asserts();
      if (read_records()) merged_ = merge_findings(records_);
      if (show_findings() && options_.stop_at_error && !stopped_at_) {
        options_.on_info("stopping the program at its first error");
        stopped_at_ = unix_time();
        child.signal_all(SIGTERM);
      }
      if (stopped_at_ && unix_time() - *stopped_at_ > kSecondsToEndPolitely) child.signal_all(SIGKILL);
    }
  }

  /// A full disk is no reason to abandon the program. The report then says that a record is missing.
  void note(std::string_view kind, Json fields) {
    if (!append_record(launch_, kind, std::move(fields)))
      options_.on_warning("cannot write to " + launch_.string());
  }

  /// True if there was anything new.
  bool read_records() {
    const std::vector<Record> fresh = reader_.read_new();
    for (const Record& record : fresh) {
      if (record.launch == launch_.filename()) announce(record);
      // A DataLoader's workers are new in each epoch, and tell the same story again.
      const Json story = {record.launch, record.fields.value("rank", Json()),
                          record.fields.value("key", Json())};
      if (record.kind != "lead" || told_.insert(story.dump()).second) records_.push_back(record);
    }
    return !fresh.empty();
  }

  void announce(const Record& record) {
    const std::string reason = record.fields.value("reason", "");
    if (record.kind == "building") {
      options_.on_info(fmt::format("compiling the adapter for PyTorch {}, which is needed only once",
                                   record.fields.value("torch", "")));
    } else if (record.kind == "unattached" && told_.insert(reason).second) {
      options_.on_warning(
          fmt::format("{} is not being watched: {}", record.probe == "torch" ? "PyTorch" : "CUDA", reason));
    } else if (record.kind == "trouble" && told_.insert(reason).second) {
      options_.on_warning("a check failed to run: " + reason);
    }
  }

  /// True if one of the new findings is a reason to stop.
  bool show_findings() {
    bool stop = false;
    for (const auto& [finding, time, provisional, incomplete] : merged_) {
      if (provisional || (incomplete && unix_time() - time < kSecondsForOthersToSpeak)) continue;
      if (!shown_.emplace(finding.fingerprint, finding.cause.line, finding.severity).second) continue;
      stop |= options_.on_finding(finding) && finding.severity == Severity::Error;
    }
    return stop;
  }

  void record_asserts() {
    if (!filter_ || filter_->asserts().threads() == recorded_threads_) return;
    recorded_threads_ = filter_->asserts().threads();
    Json evidence;
    filter_->asserts().add_evidence(evidence);
    note("asserts", {{"evidence", evidence}});
  }

  void record_exit(int status, const Child& child) {
    if (stopped_at_) child.signal_all(SIGKILL);
    record_asserts();
    Json exit = {{"status", WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status)},
                 {"stopped", stopped_at_.has_value()},
                 {"interrupted", child.was_interrupted()}};
    if (WIFSIGNALED(status)) exit["signal"] = WTERMSIG(status);
    note("exit", exit);
  }

  const WatchOptions& options_;
  engine::TemporaryFolder scratch_;
  fs::path folder_, launch_;
  RecordReader reader_;
  std::optional<AssertFilter> filter_;
  std::vector<Record> records_;
  std::vector<Merged> merged_;
  std::set<std::tuple<std::string, int, Severity>> shown_;
  std::set<std::string> told_;
  std::int64_t recorded_threads_ = 0;
  double last_look_ = 0;
  std::optional<double> stopped_at_;
};

}  // namespace

Report supervise(const WatchOptions& options) { return Supervisor(options).run(); }

}  // namespace culprit::probes::watch
