#pragma once

#include <span>
#include <string_view>

namespace culprit::probes {

struct TorchSource {
  std::string_view path;  ///< Within probes/hosts/torch.
  std::string_view text;
};

/// The Python hook and the adapter's C++, as they were when the executable was built.
std::span<const TorchSource> torch_sources();

}  // namespace culprit::probes
