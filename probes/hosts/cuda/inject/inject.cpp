// The launch probe for any CUDA program. The driver loads this library into each process that has
// CUDA_INJECTION64_PATH set, and `culprit watch` reads the records that it leaves in CULPRIT_WATCH_DIR.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <charconv>
#include <chrono>
#include <climits>
#include <filesystem>

#include "probes/hosts/cuda/inject/call_site.h"
#include "probes/hosts/cuda/inject/launcher.h"
#include "probes/hosts/cuda/subscription.h"
#include "probes/hosts/cuda/trap.h"
#include "probes/watch/backlog.h"

namespace culprit::probes::cupti {
namespace {

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<std::int64_t> rank() {
  const std::string_view text = environment("RANK");
  std::int64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) return std::nullopt;
  return number;
}

using watch::Backlog;

/// Null if the supervisor is gone, when the path may have come to mean another's file.
char* map_backlog() {
  const std::filesystem::path path = environment("CULPRIT_WATCH_BACKLOG");
  std::error_code gone;
  if (read_symlink(path, gone).string().find(Backlog::kName) == std::string::npos) return nullptr;
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return nullptr;
  void* memory = mmap(nullptr, Backlog::kSize, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return memory == MAP_FAILED ? nullptr : static_cast<char*>(memory);
}

class Recorder final : public Listener {
 public:
  explicit Recorder(std::string_view folder) : folder_(folder) {}

  /// Written at once and in one piece, as the process may be killed at any moment.
  void record(std::string_view kind, const Json& fields = Json::object()) const {
    Json record = {{"record", kind}, {"probe", "cupti"}, {"pid", getpid()}};
    record.update(fields);
    const std::string line = record.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';

    char host[HOST_NAME_MAX + 1] = {};
    gethostname(host, HOST_NAME_MAX);
    const std::string path = folder_ + "/cupti-" + host + "-" + std::to_string(getpid()) + ".jsonl";
    const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (file < 0 || write(file, line.data(), line.size()) != std::ssize(line)) {
      std::perror(("culprit: " + path).c_str());
      if (backlog_ != nullptr) ++backlog_[getpid() % Backlog::kSize];
    }
    if (file >= 0) close(file);
  }

  Launcher find_launcher() override { return current_launcher(); }

  void on_trap(Trap trap) override {
    const std::chrono::duration<double> time = std::chrono::system_clock::now().time_since_epoch();
    // A stack for every launch would be far too slow. This one is the launch's own if it waited there.
    Site here = call_site(current_stack(), trap.suspects.empty() ? "" : trap.suspects.back().kernel);
    here.rank = rank();
    Incident incident = to_incident(trap, here, [&](const Launch& /*launch*/) {
      return trap.at_launch ? here : Site{.rank = here.rank};
    });
    if (!trap.at_launch) incident.symptom = here;
    record("incident", {{"time", time.count()}, {"incident", incident}});
  }

  void on_lost(const std::string& reason) override { record("unattached", {{"reason", reason}}); }

 private:
  std::string folder_;
  char* backlog_ = map_backlog();
};

void attach() {
  const std::string_view folder = environment("CULPRIT_WATCH_DIR");
  if (folder.empty()) return;
  // Never destroyed, because CUDA calls go on while the program's own statics are.
  static auto* const recorder = new Recorder(folder);
  try {
    // Where every launch blocks anyway, the waits are free.
    const bool always = environment("CULPRIT_SYNC") == "all" || environment("CUDA_LAUNCH_BLOCKING") == "1";
    const Sync sync = always ? Sync::All : Sync::Asserts;
    [[maybe_unused]] static Subscription* volatile const kept = subscribe(*recorder, sync).release();
    recorder->record("attached");
  } catch (const Unavailable& error) {
    recorder->on_lost(error.what());
  }
}

}  // namespace
}  // namespace culprit::probes::cupti

/// Called by the driver during cuInit, where CUPTI may be used but CUDA may not.
extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
  static std::once_flag once;
  try {
    std::call_once(once, culprit::probes::cupti::attach);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "culprit: cannot watch CUDA launches: %s\n", error.what());
  }
  return 1;
}
