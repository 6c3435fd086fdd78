// One step of each of PyTorch's optimizers on one parameter. State starts as zeros unless it says otherwise.
// The arrays of one launch have one shape and dtype, and are fastest with the same dense strides. Half types
// are rounded after each operation, as PyTorch rounds them, so an eps of 1e-8 vanishes in float16.
#pragma once

#include "kernels/array.h"

namespace culprit::kernels {

/// What every optimizer takes.
struct Descent {
  Array parameter, gradient;
  double learning_rate = 0;
  double weight_decay = 0;
  bool maximize = false;
  /// Raise Backend::take_non_finite_flag() if the gradient or the new parameter holds a NaN or an infinity.
  bool watch = true;
};

struct SgdUpdate {
  Descent descent;
  Array velocity;  ///< Left out when there is no momentum.
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
  bool first_step = false;  ///< The velocity is set to the gradient, and need not be initialised.
};

struct AdamUpdate {
  Descent descent;
  Array average, square_average;
  Array max_square_average;  ///< Only for amsgrad.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  std::int64_t step = 1;   ///< Counts from 1.
  bool decoupled = false;  ///< AdamW's weight decay.
};

struct RmspropUpdate {
  Descent descent;
  Array square_average;
  Array average;   ///< Only when centered.
  Array velocity;  ///< Only with momentum.
  double alpha = 0.99;
  double eps = 1e-8;
  double momentum = 0;
};

struct AdadeltaUpdate {
  Descent descent;
  Array square_average, delta_average;
  double rho = 0.9;
  double eps = 1e-6;
};

/// The caller folds lr_decay into the learning rate, and starts `square_sum` at its initial value.
struct AdagradUpdate {
  Descent descent;
  Array square_sum;
  double eps = 1e-10;
};

}  // namespace culprit::kernels
