#pragma once

#include "cli/command.h"
#include "kernels/backend.h"

namespace culprit::cli {

struct DeviceOptions {
  std::string device = "auto";
  std::optional<std::int64_t> threads;

  /// They point into this object.
  std::vector<Option> options();
};

/// Throws InputError if there is no such device.
std::unique_ptr<kernels::Backend> open_device(const DeviceOptions& options);

}  // namespace culprit::cli
