#include "probes/rerun/reruns.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/interrupt.h"
#include "base/mapped_file.h"
#include "base/temporary_folder.h"
#include "base/write_file.h"
#include "probes/core/secrets.h"
#include "probes/watch/child.h"
#include "probes/watch/verdict.h"

namespace culprit::probes::rerun {
namespace {

namespace fs = std::filesystem;

constexpr int kPollMilliseconds = 50;
constexpr const char* kSeedsVariable = "CULPRIT_RERUN_SEEDS";

/// A rerun's folders. Only `shared` is the same inside the sandbox and outside.
class Stage {
 public:
  explicit Stage(Isolation isolation) : isolation_(isolation) {
    for (const fs::path& folder : {layers_, shared, edits, records}) fs::create_directory(folder);
  }
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;

  /// An overlay leaves folders that not even their owner may read.
  ~Stage() {
    std::error_code ignored;
    for (fs::recursive_directory_iterator each(layers_, ignored), end; each != end; each.increment(ignored)) {
      if (is_directory(each->symlink_status(ignored)))
        fs::permissions(each->path(), fs::perms::owner_all, ignored);
    }
  }

  /// For the new process. It keeps none of our descriptors, since one may be a log of the user's.
  void enter() const {
    for (const fs::path& open : watch::entries_of("/proc/self/fd"))
      fcntl(std::stoi(open.filename()), F_SETFD, FD_CLOEXEC);
    const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    const int log = open(output.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (dup2(nothing, STDIN_FILENO) < 0 || dup2(log, STDOUT_FILENO) < 0 || dup2(log, STDERR_FILENO) < 0)
      throw std::system_error(errno, std::generic_category(), "cannot write " + output.string());
    enter_sandbox(isolation_, layers_, shared);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
  }

 private:
  Isolation isolation_;
  TemporaryFolder scratch_;
  fs::path layers_ = fs::canonical(scratch_.folder()) / "layers";

 public:
  const fs::path shared = layers_.parent_path() / "shared", edits = shared / "edits",
                 records = shared / "records", output = shared / "output";
};

/// Trackers write to servers, or to files that are synchronized with one later.
Environment without_trackers(Isolation isolation, const fs::path& scratch) {
  Environment changes{{"WANDB_MODE", "disabled"},
                      {"SWANLAB_MODE", "disabled"},
                      {"NEPTUNE_MODE", "offline"},
                      {"COMET_MODE", "offline"},
                      {"COMET_START_ONLINE", "0"},
                      {"CLEARML_OFFLINE_MODE", "1"},
                      {"MLFLOW_TRACKING_URI", "file:" + (scratch / "mlruns").string()},
                      {"MLFLOW_ALLOW_FILE_STORE", "true"},
                      {"GITHUB_STEP_SUMMARY", "/dev/null"}};
  if (isolation == Isolation::All)
    changes.insert({{"HF_HUB_OFFLINE", "1"}, {"GLOO_SOCKET_IFNAME", "lo"}, {"NCCL_SOCKET_IFNAME", "lo"}});
  return changes;
}

/// The supervisor goes into the sandbox too, since a process in there could not reach its memory outside.
std::vector<std::string> watch_command(const watch::WatchOptions& first, const Rerun& rerun,
                                       const fs::path& records) {
  std::vector<std::string> command{fs::canonical("/proc/self/exe"),
                                   "watch",
                                   "--stop",
                                   "--dir=" + records.string(),
                                   fmt::format("--steps={}", rerun.steps),
                                   fmt::format("--hang-after={}", first.hang_after),
                                   first.sync_every_launch ? "--sync=all" : "--sync=asserts",
                                   first.fold_asserts ? "--fold-asserts=always" : "--fold-asserts=never"};
  for (const std::string& fingerprint : rerun.known) command.push_back("--ignore=" + fingerprint);
  command.emplace_back("--");
  command.insert(command.end(), first.command.begin(), first.command.end());
  return command;
}

/// False if it had to be killed for making no progress.
bool wait_for(watch::Child& child, const Rerun& rerun, const fs::path& records) {
  watch::RecordReader reader(records);
  bool is_alive = true;
  for (double heard_at = watch::unix_time(); !child.attend() || !child.scan().empty();) {
    for (const watch::Record& record : reader.read_new()) {
      heard_at = watch::unix_time();
      if (record.kind == "progress") rerun.on_progress(record.fields.value("steps", std::int64_t{0}));
    }
    is_alive &= watch::unix_time() - heard_at < rerun.patience;
    if (!is_alive || child.was_interrupted() || child.status()) child.signal_all(SIGKILL);
    pollfd events{child.descriptor(), POLLIN};
    poll(&events, 1, kPollMilliseconds);
  }
  if (child.was_interrupted()) throw Interrupted();
  return is_alive;
}

/// The last that names an exception, which is where Python and its launchers say what went wrong.
std::string last_error_in(const fs::path& output) {
  const auto file = map_file(output);
  const std::size_t found = file.view.rfind("Error: ");
  if (found == std::string_view::npos) return {};
  const std::string_view rest = file.view.substr(file.view.rfind('\n', found) + 1);
  return mask_secrets(std::string(rest.substr(0, rest.find('\n'))));
}

}  // namespace

void require_isolation(Isolation isolation) {
  const Stage stage(isolation);
  watch::Child child({"true"}, {}, STDERR_FILENO, [&] { stage.enter(); });
  for (pollfd events{child.descriptor(), POLLIN}; !child.attend();) poll(&events, 1, -1);
}

bool is_inside_rerun() { return std::getenv(kSeedsVariable) != nullptr; }

Report run_again(const watch::WatchOptions& first, Isolation isolation, const Rerun& rerun) {
  check_interrupt();
  const Stage stage(isolation);
  Environment changes = without_trackers(isolation, stage.shared);
  changes["CULPRIT_WATCH_LEARNING"] = "1";
  changes[kSeedsVariable] = rerun.seeds.dump();
  if (rerun.fix != nullptr) {
    changes["CULPRIT_RERUN_EDITS"] = stage.edits;
    for (const auto& [file, rewritten] : rerun.fix->files) {
      const fs::path copy = stage.edits / fs::weakly_canonical(file).relative_path();
      fs::create_directories(copy.parent_path());
      write_file(copy, rewritten.after);
    }
  }
  watch::Child child(watch_command(first, rerun, stage.records), changes, STDERR_FILENO,
                     [&] { stage.enter(); });
  if (!wait_for(child, rerun, stage.records)) {
    const Failure hang{fmt::format("it made no progress for {:.0f} seconds", rerun.patience)};
    return unstarted_report({}, Status::Error, hang);
  }
  Report report = watch::read_folder(stage.records);
  if (report.failure) report.failure->help = last_error_in(stage.output);
  return report;
}

}  // namespace culprit::probes::rerun
