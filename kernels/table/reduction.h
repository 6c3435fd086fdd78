#pragma once

#include "kernels/array.h"

namespace culprit::kernels {

/// Max, Min and MaxAbs give NaN if any element is NaN.
enum class ReduceOp : std::uint8_t {
  Sum,
  Prod,
  Max,
  Min,
  SumSquares,
  SumAbs,
  MaxAbs,
  Any,
  All,
  CountNonzero
};

/// Folds the axes on which `out` has size 1 and `in` does not; an empty fold gives the op's identity.
/// Ranks are equal. Dtypes may differ, and the arithmetic follows Map's rule.
struct Reduce {
  ReduceOp op = ReduceOp::Sum;
  Array out, in;
  double divisor = 1;  ///< Applied before rounding to out's dtype, so a mean of halves cannot overflow.
};

/// The largest or smallest element along `axis`, on which the outputs have size 1. The first of equals
/// wins, and NaN beats everything.
struct ArgReduce {
  Array values;   ///< Optional.
  Array indices;  ///< Int64.
  Array in;
  int axis = 0;
  bool largest = true;
};

/// Running Sum, Prod, Max or Min along `axis`. Shapes are equal and dtypes may differ.
struct Cumulate {
  ReduceOp op = ReduceOp::Sum;
  Array out, in;
  int axis = 0;
  bool reverse = false;  ///< From the last element to the first, as the gradient of cumsum needs.
  Array places;  ///< Optional, for a forward Max or Min: the last element so far that is the extreme, or NaN.
};

/// A stable sort along `axis`, with NaN largest. Outputs shorter than `in` on that axis get the top k.
struct Sort {
  Array values;   ///< Optional.
  Array indices;  ///< Int64.
  Array in;
  int axis = 0;
  bool descending = false;
};

}  // namespace culprit::kernels
