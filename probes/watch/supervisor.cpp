#include "probes/watch/supervisor.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/input_error.h"
#include "base/temporary_folder.h"
#include "probes/core/secrets.h"
#include "probes/watch/assert_filter.h"
#include "probes/watch/backlog.h"
#include "probes/watch/child.h"
#include "probes/watch/hook.h"
#include "probes/watch/job_monitor.h"
#include "probes/watch/live_findings.h"
#include "probes/watch/private_umask.h"
#include "probes/watch/verdict.h"

namespace culprit::probes::watch {
namespace {

namespace fs = std::filesystem;

/// The records may be on a network file system, which tells of no changes.
constexpr int kPollMilliseconds = 50;
constexpr double kSecondsToEndPolitely = 5;
/// How long to wait for what the command left running. Without PyTorch it may be a daemon, or about to train.
constexpr double kSecondsForAnyLeftover = 3, kSecondsToImportTorch = 12, kSecondsForIdleTorch = 30;

/// A new folder is private. The folders above it may be the program's too, so they are not.
fs::path make_folder(const fs::path& name) {
  fs::path folder = fs::absolute(name.has_filename() ? name : name.parent_path());
  std::error_code error;
  fs::create_directories(folder.parent_path(), error);
  const PrivateUmask private_umask;
  if (!error) fs::create_directory(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) throw InputError(fmt::format("cannot write to {}: {}", name.string(), error.message()));
  return folder;
}

/// The start of a process's command, fit to be shown.
std::string describe_process(pid_t pid) {
  const std::vector<std::string> words = mask_secrets(command_of(pid));
  return fmt::format("`{:.200}`", fmt::format("{}", fmt::join(words, " ")));
}

bool may_import_torch(pid_t pid, const Process& process) {
  const auto names_python = [](const std::string& word) { return word.find("python") != word.npos; };
  return process.busy || std::ranges::any_of(command_of(pid), names_python);
}

/// The same for the remote origins that a DataLoader's workers, which are new in each epoch, record again.
std::string identity_of(const Record& origin) {
  const auto field = [&](const char* key) { return origin.fields.value(key, Json()); };
  const int line = origin.incident ? origin.incident->cause.line : 0;
  return Json{origin.launch, field("rank"), field("key"), field("test"), line}.dump();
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
    if (last_of(reader_.read_new(), "exit") != nullptr) {
      options.on_warning(
          fmt::format("{} holds an earlier job, which `culprit report` will merge with this one",
                      options.folder.string()));
    }
  }

  Report run() {
    const Environment changes = prepare();
    JobMonitor monitor(launch_, options_.hang_after);
    Json launch = {{"command", mask_secrets(options_.command)}, {"host", host_name()}};
    if (options_.steps) launch["step_limit"] = *options_.steps;
    note("launch", launch);

    if (options_.fold_asserts) filter_.emplace();
    std::function<void()> redirect;
    if (options_.keep_off_stdout) redirect = [] { dup2(STDERR_FILENO, STDOUT_FILENO); };
    std::optional<Child> child;
    try {
      child.emplace(keeping_hook(options_.command, hook_), changes,
                    filter_ ? filter_->input() : STDERR_FILENO, redirect);
    } catch (const InputError& error) {
      note("unstarted", {{"reason", error.what()}, {"help", error.help}});
    }
    if (child) {
      wait_for(*child, monitor);
      findings_.show_pending();
      take_news(monitor.finish());
      record_exit(*child);
    }
    filter_.reset();
    take(reader_.read_rest());
    Report report = report_on(records_, launch_.filename(), monitor.logs(), monitor.last_stall());
    findings_.add_edits(report.findings);
    report.interpreter = findings_.interpreter();
    return report;
  }

 private:
  /// Makes the folders that the probes need, and gives the variables that lead to them.
  Environment prepare() {
    Environment changes = install_hooks(hook_);
    if (!options_.repro_folder.empty()) changes["CULPRIT_WATCH_REPRO"] = make_folder(options_.repro_folder);
    if (options_.sync_every_launch) changes["CULPRIT_SYNC"] = "all";
    if (options_.steps) changes["CULPRIT_WATCH_STEPS"] = std::to_string(*options_.steps);
    changes["CULPRIT_WATCH_BACKLOG"] = backlog_.path();
    changes["CULPRIT_WATCH_DIR"] = launch_ =
        make_folder(folder_ / fmt::format("{}-{}-{:.0f}", host_name(), getpid(), 1000 * unix_time()));
    return changes;
  }

  void wait_for(Child& child, JobMonitor& monitor) {
    for (int idle_looks = 0; idle_looks < 2;) {
      pollfd events[] = {{child.descriptor(), POLLIN}, {filter_ ? filter_->descriptor() : -1, POLLIN}};
      poll(events, std::size(events), kPollMilliseconds);
      child.attend();
      if (unix_time() - last_look_ >= kPollMilliseconds / 1000.0) {
        last_look_ = unix_time();
        const Processes& processes = child.scan();
        record_unhooked(processes);
        take_news(monitor.look(processes, child.was_interrupted() || stopped_at_));
        follow_records(child, monitor.is_stalled());
        // One scan can miss a process whose parent hands over to it at that moment.
        idle_looks = is_worth_waiting_for(child) ? 0 : idle_looks + 1;
      }
      if (filter_) filter_->pump();
    }
  }

  void take_news(const JobMonitor::News& news) {
    for (const Compared& compared : news.findings) {
      if (!compared.is_among(records_)) note("incident", compared.fields());
    }
    if (news.has_lost_logs && told_.insert("logs").second)
      note("unchecked", {{"reason", "the log of a rank could not be written to " + launch_.string()}});
    if (news.stall.empty()) return;
    options_.on_info(
        fmt::format("no progress for {:g} seconds. This is where each process is:", options_.hang_after));
    for (const std::string& line : lines_of(news.stall)) options_.on_info("  " + line);
  }

  void follow_records(Child& child, bool is_stalled) {
    record_asserts();
    if (take(reader_.read_new())) findings_.merge(records_);
    findings_.show_new();
    if (findings_.has_error() && (options_.stop_at_error || (options_.stop_if_stuck && is_stalled)) &&
        !stopped_at_) {
      options_.on_info("stopping the program at its first error");
      stopped_at_ = unix_time();
      child.signal_all(SIGTERM);
    }
    if (stopped_at_ && unix_time() - *stopped_at_ > kSecondsToEndPolitely) child.signal_all(SIGKILL);
  }

  bool is_worth_waiting_for(Child& child) {
    const double now = unix_time();
    if (!child.status()) {
      command_seen_ = torch_seen_ = torch_busy_ = now;
      return true;
    }
    bool is_worth = false;
    for (const auto& [pid, process] : child.scan()) {
      if (process.torch == Torch::NotLoaded) {
        is_worth |= now - torch_seen_ <
                    (may_import_torch(pid, process) ? kSecondsToImportTorch : kSecondsForAnyLeftover);
        continue;
      }
      torch_seen_ = now;
      if (process.busy) torch_busy_ = now;
      if (now - torch_busy_ > kSecondsForIdleTorch) return false;
      is_worth = true;
      if (now - command_seen_ > kSecondsForAnyLeftover && told_.insert("waiting").second)
        options_.on_info(fmt::format("the command has ended; waiting for {}", describe_process(pid)));
    }
    return is_worth && !child.was_abandoned();
  }

  void record_unhooked(const Processes& processes) {
    for (const auto& [pid, process] : processes) {
      if (process.torch != Torch::Unhooked || std::exchange(saw_unhooked_, true)) continue;
      const std::string reason = fmt::format(
          "{} loaded it without culprit's hook, which needs the environment's PYTHONPATH and CULPRIT_* kept "
          "(as by PYTHONPATH=.:$PYTHONPATH), and no -E, -I or -S",
          describe_process(pid));
      note("unattached", {{"probe", "torch"}, {"pid", pid}, {"reason", reason}});
    }
  }

  /// A full disk is no reason to abandon the program. This run's report then has the record from memory.
  void note(std::string_view kind, Json fields) {
    const Record record = make_record(launch_.filename(), kind, std::move(fields));
    if (append_record(folder_, record)) return;
    const Json failure = {{"reason", "records could not be written to " + launch_.string()}};
    take({record, make_record(record.launch, "unchecked", failure)});
  }

  /// True if there was anything new.
  bool take(const std::vector<Record>& fresh) {
    for (const Record& record : fresh) {
      if (record.launch == launch_.filename()) announce(record);
      if (record.kind != kRemoteOrigin || remote_origins_.insert(identity_of(record)).second)
        records_.push_back(record);
    }
    return !fresh.empty();
  }

  void announce(const Record& record) {
    if (options_.on_record) options_.on_record(record);
    findings_.note(record);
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

  void record_asserts() {
    if (!filter_ || filter_->asserts().threads() == recorded_threads_) return;
    recorded_threads_ = filter_->asserts().threads();
    Json evidence;
    filter_->asserts().add_evidence(evidence);
    note("asserts", {{"evidence", evidence}});
  }

  void record_exit(Child& child) {
    if (stopped_at_) child.signal_all(SIGKILL);
    record_asserts();
    for (const auto& [pid, process] : child.scan()) {
      const std::string news = describe_process(pid) + " is still running, and is no longer watched";
      if (process.torch == Torch::NotLoaded) {
        options_.on_warning(news);
      } else {
        note("unchecked", {{"reason", news}});
      }
    }
    if (!backlog_.is_empty())
      note("unchecked", {{"reason", "a process could not write all its records to " + launch_.string()}});

    const int status = *child.status();
    Json exit = {{"pid", child.pid()},
                 {"status", WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status)},
                 {"stopped", stopped_at_.has_value()},
                 {"interrupted", child.was_interrupted()}};
    if (WIFSIGNALED(status)) exit["signal"] = WTERMSIG(status);
    note("exit", exit);
  }

  const WatchOptions& options_;
  TemporaryFolder scratch_;
  fs::path hook_ = scratch_.folder() / "hook", folder_, launch_;
  RecordReader reader_;
  Backlog backlog_;
  std::optional<AssertFilter> filter_;
  std::vector<Record> records_;
  LiveFindings findings_{options_};
  std::set<std::string> told_, remote_origins_;
  std::int64_t recorded_threads_ = 0;
  bool saw_unhooked_ = false;
  double last_look_ = 0, command_seen_ = unix_time(), torch_seen_ = command_seen_,
         torch_busy_ = command_seen_;
  std::optional<double> stopped_at_;
};

}  // namespace

Report supervise(const WatchOptions& options) { return Supervisor(options).run(); }

}  // namespace culprit::probes::watch
