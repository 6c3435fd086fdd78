// The floating arrays of one launch may differ in dtype. These are fastest where the axis of the classes
// has stride 1 in every array, so give an output the strides of its input.
#pragma once

#include "kernels/array.h"

namespace culprit::kernels {

/// Shapes are equal, and `out` may be `in`.
struct Softmax {
  Array out, in;
  int axis = 0;
  bool log = false;
  bool zero_masked_rows = false;  ///< A row of only -inf gives zeros, not NaN: scaled_dot_product_attention.
};

struct SoftmaxBackward {
  Array grad_in, grad_out;
  Array out;  ///< The forward's.
  int axis = 0;
  bool log = false;
};

/// What a classification loss and its gradient both read.
struct ClassScores {
  Array scores;         ///< [batch, classes, ...]
  Array target;         ///< [batch, ...], integer: a class or `ignored`.
  Array class_weights;  ///< Optional, [classes].
  std::int64_t ignored = -100;
  double smoothing = 0;
  bool logits = true;  ///< False for NLL, whose scores are log-probabilities already.
};

/// The unreduced loss. PyTorch's mean is sum(losses) / sum(weights).
struct CrossEntropy {
  Array losses;   ///< The target's shape; 0 where it is ignored.
  Array weights;  ///< Optional, the same shape: the target's class weight or 1, and 0 where it is ignored.
  ClassScores in;
};

/// `in.scores` are always log-probabilities. With `in.logits` the gradient is for the logits behind them.
struct CrossEntropyBackward {
  Array grad_scores;
  Array grad_losses;  ///< Broadcasts to the target's shape, so a mean passes one element.
  ClassScores in;
};

}  // namespace culprit::kernels
