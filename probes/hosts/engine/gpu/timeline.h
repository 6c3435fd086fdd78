#pragma once

#include <mutex>
#include <unordered_map>

#include "engine/tensor/config_site.h"
#include "probes/core/incident.h"
#include "probes/hosts/cuda/subscription.h"

namespace culprit::probes {

/// A run's steps, ops and launches, and on a GPU its kernels, in the JSON trace format that Perfetto opens.
/// An op lasts from its first launch to its last, so one that only makes a view does not appear.
/// Times are nanoseconds on std::chrono::steady_clock. Safe to call from many threads.
class Timeline {
 public:
  /// It keeps the first `most_launches`, and the trace says how many it has left out.
  explicit Timeline(std::size_t most_launches = 200'000) : most_launches_(most_launches) {}

  static std::int64_t now();

  /// Around something that the backend does for the code at `site`.
  void begin(const engine::ConfigSite& site, std::string_view name, std::int64_t time);
  void end(std::int64_t time);

  /// The driver launches a kernel for that, and will know its run by this number.
  void on_kernel_launch(std::uint32_t correlation, std::int64_t time);
  void on_kernel_run(const cupti::KernelRun& run);

  /// Says why the trace has no kernels from the device.
  void lack_kernels(std::string reason);

  std::string to_json();

 private:
  struct Span {
    std::string name;
    Json details;
    std::int64_t start = 0, end = 0;
  };
  struct Kernel {
    std::size_t op;
    std::int64_t launched;
    std::optional<cupti::KernelRun> run;
  };

  std::mutex mutex_;
  std::size_t most_launches_;
  std::size_t left_out_ = 0;
  bool recording_ = false;  ///< Between the begin() and the end() of a launch that is kept.
  engine::ConfigSite last_site_;
  std::vector<Span> steps_, ops_, launches_;
  std::unordered_map<std::uint32_t, Kernel> kernels_;
  std::string why_no_kernels_;
};

}  // namespace culprit::probes
