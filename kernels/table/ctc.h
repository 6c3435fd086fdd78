// Connectionist temporal classification. A path gives each step a class, and spells the labels once its
// repeats and then its blanks are dropped.
#pragma once

#include "kernels/array.h"

namespace culprit::kernels {

/// What the loss and its gradient both read.
struct CtcSequences {
  Array log_probs;      ///< [steps, batch, classes]
  Array labels;         ///< [batch, most labels], integer.
  Array steps, counts;  ///< [batch], integer: how many of the steps and of the labels are each sample's.
  std::int64_t blank = 0;
};

struct CtcLoss {
  Array losses;  ///< [batch]: minus the log-probability of all paths that spell the labels, so inf if there
                 ///< is none.
  CtcSequences in;
};

/// A sample without a path gets zeros.
struct CtcLossBackward {
  Array grad_log_probs;
  Array grad_losses;
  CtcSequences in;
};

}  // namespace culprit::kernels
