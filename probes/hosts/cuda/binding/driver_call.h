#pragma once

#include <cupti.h>

#include <span>

#include "probes/hosts/cuda/launch_probe.h"

namespace culprit::probes::cupti {

/// What a call into the CUDA driver means to the launch probe.
struct DriverCall {
  enum class Kind : std::uint8_t { Other, Kernel, Graph, BeginCapture, EndCapture, Wait };

  Kind kind = Kind::Other;
  Stream stream;  ///< A default stream has its explicit handle. Only a wait for a whole context has none.
  CUfunction function = nullptr;  ///< Of a kernel's launch.
};

DriverCall decode(CUpti_CallbackId id, const CUpti_CallbackData& data);

/// Calls that only read or set the host's state, and so are never the first to notice a trap. A framework
/// makes several for each launch.
std::span<const CUpti_CallbackId> host_only_calls();

}  // namespace culprit::probes::cupti
