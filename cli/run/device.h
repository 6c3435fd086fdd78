#pragma once

#include "cli/command.h"
#include "probes/hosts/engine/gpu/probed_backend.h"

namespace culprit::cli {

struct DeviceOptions {
  std::string device = "auto";
  std::optional<std::int64_t> threads;
  std::string sync = "asserts";
  bool tf32 = false;

  /// They point into this object.
  std::vector<Option> options();
};

/// `timeline` may be null. Throws InputError if a GPU is asked for and none can be used.
std::unique_ptr<probes::ProbedBackend> open_device(const DeviceOptions& options, bool with_cupti,
                                                   probes::Timeline* timeline = nullptr);

/// Warns of the work that has left cuDNN since the last call, and lists it under `environment.fallbacks`.
void report_fallbacks(kernels::Backend& backend, probes::Report& report);

}  // namespace culprit::cli
