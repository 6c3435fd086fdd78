// Runs the same small programs on two backends, and compares their results and gradients.
#pragma once

#include "kernels/backend.h"

namespace culprit::probes {

struct KernelFamily {
  std::string name;
  std::vector<std::string_view> examples;  ///< As in engine/lang/examples.h.
  kernels::DType dtype = kernels::DType::Float32;
};

/// A few examples, which between them launch every kernel of the table.
std::vector<KernelFamily> core_families();
/// The examples of every declared op.
KernelFamily all_ops_family();

/// A sentence for each example on which `tested` throws or differs from `reference`.
std::vector<std::string> compare_backends(const KernelFamily& family, kernels::Backend& tested,
                                          kernels::Backend& reference);

/// What is wrong, if any pass of a 3x3 convolution in float32 falls back to a portable kernel.
std::optional<std::string> check_library_convolution(kernels::Backend& tested);

/// What is wrong, if the backend does not report a bad index and a NaN that are planted for it.
std::optional<std::string> check_flags(kernels::Backend& tested);

}  // namespace culprit::probes
