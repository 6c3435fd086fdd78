// Which launch killed the context? CUDA reports a trap at whatever call comes next, so this keeps the
// launches that may still be running, and asks for a wait after each one that can assert, unless the PyTorch
// adapter has checked its bounds. It makes no CUDA call itself: subscription.h feeds it.
#pragma once

#include <any>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "probes/hosts/cuda/kernel_catalog.h"

namespace culprit::probes::cupti {

/// After which launches the host waits for the device.
enum class Sync : std::uint8_t { Asserts, All };

struct Stream {
  const void* context = nullptr;
  const void* handle = nullptr;
  std::thread::id thread;  ///< Only for the per-thread default stream, whose handle all threads share.

  friend bool operator==(const Stream&, const Stream&) = default;
};

struct Launch {
  std::string kernel;  ///< Mangled. Empty for a whole graph.
  std::any origin;     ///< Whatever the caller wants back if this launch turns out to be a suspect.
};

/// Who makes a launch.
struct Launcher {
  bool is_pytorch = false;   ///< PyTorch's own libraries, and not an extension or a compiled model.
  bool has_adapter = false;  ///< The PyTorch adapter is attached in this process.
};

struct Trap {
  int error = 0;
  std::vector<Launch> suspects;  ///< Oldest first.
  bool exact = false;            ///< The one suspect is the only launch that can have done it.
  bool at_launch = false;        ///< It is exact, and that launch is the call which has noticed the trap.
};

/// Safe to call from many threads. Its memory does not grow with the number of launches.
class LaunchProbe {
 public:
  /// A point in the order of events. A launch is known by the moment of its start. Never 0.
  using Moment = std::uint64_t;

  static constexpr std::size_t kRemembered = 256;

  /// Beside the adapter, inductor's kernels get one wait for this many launches, and may save so many up.
  static constexpr int kLaunchesForAWait = 16384;
  static constexpr int kMostSavedWaits = 16;

  struct Start {
    Moment moment = 0;
    /// The caller should wait for the stream first, or an earlier launch's assert might pass for this one's.
    bool wait_first = false;
  };

  /// `find_launcher` is called at a kernel's first launch, on that thread, and may be slow.
  explicit LaunchProbe(
      Sync sync, std::function<Launcher()> find_launcher = [] { return Launcher(); });

  void on_module(std::string_view cubin);

  void on_capture_start(const Stream& stream);
  void on_capture_end(const Stream& stream);

  /// Before the driver sees the launch, since another thread may notice its trap before it returns.
  /// A graph has a null handle and an empty name.
  Start on_launch(const void* handle, const char* name, const Stream& stream, std::any origin = {});
  /// After the driver has taken it. True if the caller should now wait for its stream.
  bool on_queued(Moment launch);
  void on_refused(Moment launch);

  Moment now();
  /// A wait that started at `since` has succeeded. A null handle stands for the whole context.
  void on_idle(const Stream& stream, Moment since);

  /// A call has returned an error that kills the context; `during` is that call if it is a launch.
  /// Every later call fails too, so only the first gives a trap.
  std::optional<Trap> on_fault(int error, Moment during = 0);

 private:
  /// That a launch has failed an assert.
  enum class Odds : std::uint8_t {
    None,
    Remote,  ///< It can, but is not waited for, and so may well have ended long ago.
    Real
  };

  struct Running {
    KernelCatalog::Entry kernel;
    Stream stream;
    std::any origin;
    Moment started = 0;
    Moment queued = 0;
    bool waited_for = false;
    bool follows_forgotten = false;  ///< Older launches on its stream were dropped to make room.
    Odds forgotten_odds = Odds::None;
  };

  bool is_left_to_adapter(const KnownKernel& kernel) const;
  bool is_rationed(const KnownKernel& kernel) const;
  bool deserves_wait(const KnownKernel& kernel) const;
  Odds odds_of(const Running& entry) const;
  void forget_oldest();

  const Sync sync_;
  const std::function<Launcher()> find_launcher_;
  std::mutex mutex_;
  Moment clock_ = 0;
  KernelCatalog catalog_;
  bool has_adapter_ = false;
  int saved_launches_ = kMostSavedWaits * kLaunchesForAWait;
  std::deque<Running> running_;
  std::vector<Stream> capturing_;
  bool trapped_ = false;
};

}  // namespace culprit::probes::cupti
