#pragma once

#include "kernels/array.h"

namespace culprit::kernels {

enum class RnnCell : std::uint8_t { Tanh, Relu, Lstm, Gru };

constexpr int gate_count(RnnCell cell) { return cell == RnnCell::Lstm ? 4 : cell == RnnCell::Gru ? 3 : 1; }

/// What one direction of one recurrent layer reads. The floating arrays have one dtype, and the gates are
/// in PyTorch's order. For batch_first, pass transposed views.
struct RnnLayer {
  RnnCell cell = RnnCell::Lstm;
  Array in;                ///< [steps, batch, inputs]
  Array first_h, first_c;  ///< [batch, hidden]; zeros if left out.
  Array weight_ih;         ///< [gates * hidden, inputs]
  Array weight_hh;         ///< [gates * hidden, hidden]
  Array bias_ih, bias_hh;  ///< Both [gates * hidden], or both left out.
  /// Optional, Int64 [batch], each in 1..steps. Past its length a sample's input is not used, its output
  /// is 0 and its state stands still.
  Array lengths;
  bool reverse = false;  ///< Each sample runs from its own last step to step 0.
};

struct Rnn {
  Array out;             ///< [steps, batch, hidden]; may be one half of a bidirectional layer's output.
  Array last_h, last_c;  ///< Optional, [batch, hidden].
  Array reserve;         ///< UInt8 [Backend::reserve_bytes(layer)], written for the backward.
  RnnLayer layer;
};

/// Every gradient is optional, and an incoming one that is left out counts as zeros.
/// It leaves `reserve` as it was, so it can run twice.
struct RnnBackward {
  Array grad_in, grad_first_h, grad_first_c;
  Array grad_weight_ih, grad_weight_hh, grad_bias_ih, grad_bias_hh;
  Array grad_out, grad_last_h, grad_last_c;
  Array out, reserve;  ///< The forward's.
  RnnLayer layer;
};

}  // namespace culprit::kernels
