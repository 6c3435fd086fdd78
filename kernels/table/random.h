#pragma once

#include "kernels/array.h"

namespace culprit::kernels {

/// Names one endless Philox sequence. An element's draw depends on only this and its row-major index, not
/// on strides, threads or the device. Each draw of a tensor takes a fresh offset: add 1, whatever its size.
struct RandomStream {
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
};

enum class Distribution : std::uint8_t {
  Uniform,      ///< In [a, b).
  Normal,       ///< Mean a, standard deviation b.
  Integer,      ///< In [a, b).
  Bernoulli,    ///< 1 with probability a, else 0.
  Exponential,  ///< Rate a; never 0.
};

/// Fills `out`, of any dtype. The rest is composed:
/// - a permutation is the Sort indices of Integer keys in [0, 2^53);
/// - a multinomial without replacement is the top k of probabilities / Exponential;
/// - with replacement it is SearchSorted (right) of Uniform * total in the Cumulate of the probabilities.
struct Random {
  Distribution distribution = Distribution::Uniform;
  Array out;
  RandomStream stream;
  double a = 0;
  double b = 1;
};

/// out = in * 0 with probability p, else in / (1 - p). A dropped NaN stays NaN, as in PyTorch. There is no
/// mask to save: the same launch on the gradient is the backward. Shapes are equal; `out` may be `in`.
struct Dropout {
  Array out, in;
  double p = 0.5;
  RandomStream stream;
};

}  // namespace culprit::kernels
