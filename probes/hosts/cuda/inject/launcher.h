#pragma once

#include "probes/hosts/cuda/launch_probe.h"

namespace culprit::probes::cupti {

/// Who makes the launch from whose callback this is called. It goes by the library on the stack, since a
/// kernel's name cannot tell PyTorch's own from an extension's copy of the same template.
Launcher current_launcher();

}  // namespace culprit::probes::cupti
