#pragma once

#include <functional>

#include "engine/tensor/config_site.h"
#include "kernels/gpu.h"
#include "probes/hosts/cuda/launch_probe.h"
#include "probes/report/report.h"

namespace culprit::probes {

class Timeline;

/// A kernel has trapped and taken the device's memory with it, so nothing can be read or replayed.
class TrapError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;

  Incident to_incident(const std::function<Site(const engine::ConfigSite&)>& describe_site) const;

  engine::ConfigSite noticed;
  cupti::Trap trap;               ///< The origins of its suspects are engine::ConfigSite values.
  Json printed = Json::object();  ///< Evidence from the driver's text, for an assert.
};

struct GpuProbeOptions {
  bool cupti = true;
  cupti::Sync sync = cupti::Sync::Asserts;
  bool tf32 = false;
};

/// A backend whose work is tied to the config's lines. A trap leaves it as a TrapError, and a launch that
/// finds no room on the device as an InputError that names the op.
class ProbedBackend : public kernels::Backend {
 public:
  /// Whether CUPTI has watched every launch so far.
  virtual ProbeStatus cupti_status() const = 0;
  virtual bool has_trapped() const = 0;
  /// Brings the timeline up to date.
  virtual void flush() = 0;
};

/// `timeline` may be null, and otherwise must outlive the backend. `why` is the reason for not using a GPU.
std::unique_ptr<ProbedBackend> open_probed_cpu(int threads, const std::string& why, Timeline* timeline);

/// Goes on without CUPTI if that cannot be had. Throws kernels::GpuUnavailable.
std::unique_ptr<ProbedBackend> open_probed_gpu(const GpuProbeOptions& options, Timeline* timeline);

/// A sentence without its full stop.
std::string describe(const kernels::Fallback& fallback);

/// "MatMul"
const std::string& kernel_name(const kernels::Kernel& kernel);

}  // namespace culprit::probes
