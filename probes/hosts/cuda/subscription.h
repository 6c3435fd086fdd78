// The only code that talks to CUPTI. It opens the library at run time, so nothing links against CUDA.
#pragma once

#include <memory>
#include <stdexcept>

#include "probes/hosts/cuda/launch_probe.h"

namespace culprit::probes::cupti {

/// One execution of a kernel. Times are nanoseconds on std::chrono::steady_clock, or 0 if it never ended.
struct KernelRun {
  std::string kernel;  ///< Mangled.
  std::uint32_t correlation = 0;
  std::uint32_t stream = 0;
  std::int64_t start = 0, end = 0;
};

/// Hears what CUPTI sees. It is called from inside the CUDA driver, and must not call CUDA.
class Listener {
 public:
  virtual ~Listener() = default;

  /// On the launching thread. The result becomes the launch's origin.
  virtual std::any on_launch(std::uint32_t /*correlation*/) { return {}; }
  /// On the launching thread, at a kernel's first launch.
  virtual Launcher find_launcher() { return {}; }
  /// Around each of the probe's own waits, during which the driver prints the text of a failed assert.
  virtual void before_wait() {}
  virtual void after_wait() {}
  /// Once, on the thread that noticed it and before its call returns.
  virtual void on_trap(Trap trap) = 0;
  /// CUPTI has failed, and will see nothing more.
  virtual void on_lost(const std::string& reason) = 0;
  /// On any thread, long after the launch and in no order.
  virtual void on_kernel_run(const KernelRun& /*run*/) {}
};

/// Why CUPTI cannot be used.
class Unavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A process can have one at a time, across all tools.
class Subscription {
 public:
  virtual ~Subscription() = default;

  /// Starts Listener::on_kernel_run. Throws Unavailable.
  virtual void record_kernel_runs() = 0;
  /// Delivers the runs that CUPTI still holds. It does not wait for the device.
  virtual void flush() = 0;
};

/// Call it before CUDA loads any module: a kernel that it has not seen costs a wait at each launch.
/// Throws Unavailable.
std::unique_ptr<Subscription> subscribe(Listener& listener, Sync sync);

/// The version of CUPTI's interface, such as 130001. Throws Unavailable.
std::uint32_t library_version();

}  // namespace culprit::probes::cupti
