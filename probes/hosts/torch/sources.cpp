#include "probes/hosts/torch/sources.h"

namespace culprit::probes {

std::span<const TorchSource> torch_sources() {
  static const TorchSource kSources[] = {
#include "table.inc"
  };
  return kSources;
}

}  // namespace culprit::probes
