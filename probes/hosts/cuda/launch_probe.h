// Which launch killed the context? CUDA reports a trap at whatever call comes next, so this keeps the
// launches that may still be running, and asks for a wait after each one that can assert. It makes no
// CUDA call itself: subscription.h feeds it.
#pragma once

#include <any>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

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
  Stream stream;
  std::any origin;  ///< Whatever the caller wants back if this launch turns out to be a suspect.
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

  explicit LaunchProbe(Sync sync);

  void on_module(std::string_view cubin);

  void on_capture_start(const Stream& stream);
  void on_capture_end(const Stream& stream);

  /// Before the driver sees the launch, since another thread may notice its trap before it returns.
  Moment on_launch(Launch launch);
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
  struct Running {
    Launch launch;
    Moment started = 0;
    Moment queued = 0;
    bool follows_forgotten = false;  ///< Older launches on its stream were dropped to make room.
    bool forgotten_can_assert = false;
  };

  bool can_assert(const std::string& kernel) const;
  void forget_oldest();

  const Sync sync_;
  std::mutex mutex_;
  Moment clock_ = 0;
  /// By the hash of the name, as a framework has very many long ones. A collision costs a wait at most.
  std::unordered_map<std::size_t, bool> can_assert_;
  std::deque<Running> running_;
  std::vector<Stream> capturing_;
  bool trapped_ = false;
};

}  // namespace culprit::probes::cupti
