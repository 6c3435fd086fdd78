#pragma once

#include <cupti.h>

#include "probes/hosts/cuda/launch_probe.h"

namespace culprit::probes::cupti {

/// What a call into the CUDA driver means to the launch probe.
struct DriverCall {
  enum class Kind : std::uint8_t { Other, Kernel, Graph, BeginCapture, EndCapture, Wait };

  Kind kind = Kind::Other;
  Stream stream;  ///< A default stream has its explicit handle. Only a wait for a whole context has none.
};

DriverCall decode(CUpti_CallbackId id, const CUpti_CallbackData& data);

}  // namespace culprit::probes::cupti
