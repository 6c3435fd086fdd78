#pragma once

#include <string_view>
#include <vector>

namespace culprit::probes::cupti {

struct CubinKernel {
  std::string_view name;  ///< Mangled. Points into the cubin.
  bool can_assert = true;
};

/// The kernels of a compiled CUDA module, and whether each can reach a device-side `assert`.
/// Part of the format is undocumented, so whatever is in doubt can assert, and an unreadable image has no
/// kernels.
std::vector<CubinKernel> read_cubin(std::string_view image);

}  // namespace culprit::probes::cupti
