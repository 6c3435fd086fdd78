// A probe's own looks at tensors. They go straight to the backend, so that no trace takes them for the
// model's work.
#pragma once

#include "engine/tensor/tensor.h"

namespace culprit::probes {

/// Raises the backend's flag for a NaN, or with `infinities` for any non-finite value. Does not wait.
void scan(const engine::Tensor& tensor, bool infinities);

/// These wait for the device. The first also lowers the flag, which must not be up beforehand.
bool has_non_finite(const engine::Tensor& tensor, bool infinities = true);
std::optional<bool> has_fractions(const engine::Tensor& tensor);  ///< Unset unless they are known floats.
double largest_magnitude(const engine::Tensor& tensor);
double sum_of_squares(const engine::Tensor& tensor);

}  // namespace culprit::probes
