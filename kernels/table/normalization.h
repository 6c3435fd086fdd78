// `mean` and `inverse_std` are what a forward saves for its backward: contiguous, and Float64 for a Float64
// input, else Float32. Weights, biases, running statistics and every gradient are optional, and may differ
// from the input in dtype.
#pragma once

#include "kernels/array.h"

namespace culprit::kernels {

/// `in` and `out` are [batch, channels, ...], fastest channels-last; all else is [channels].
/// In training it normalises by the batch's statistics and moves the running ones towards them. Otherwise
/// it normalises by the running ones, and saves those.
struct BatchNorm {
  Array out, mean, inverse_std;
  Array in, weight, bias;
  Array running_mean, running_var;
  double momentum = 0.1;
  double eps = 1e-5;
  bool training = true;
};

/// On a CPU, `grad_in` may be `grad_out`.
struct BatchNormBackward {
  Array grad_in, grad_weight, grad_bias;
  Array grad_out, in, weight, mean, inverse_std;
  bool training = true;
  double eps = 1e-5;  ///< The forward's. It is in `inverse_std` already, but cuDNN asks for it again.
};

/// `in` and `out` are [rows, width], the statistics [rows], and `weight` and `bias` [width].
struct LayerNorm {
  Array out, mean, inverse_std;
  Array in, weight, bias;
  double eps = 1e-5;
  bool centered = true;  ///< False for RMSNorm, which takes the mean to be 0.
};

struct LayerNormBackward {
  Array grad_in, grad_weight, grad_bias;
  Array grad_out, in, weight, mean, inverse_std;
  bool centered = true;
};

/// `in` and `out` are [batch, channels, ...], the statistics [batch, groups], and `weight` and `bias`
/// [channels]. Instance norm has as many groups as channels.
struct GroupNorm {
  Array out, mean, inverse_std;
  Array in, weight, bias;
  double eps = 1e-5;
};

struct GroupNormBackward {
  Array grad_in, grad_weight, grad_bias;
  Array grad_out, in, weight, mean, inverse_std;
};

}  // namespace culprit::kernels
