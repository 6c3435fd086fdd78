// Map ops whose portable formulas call the C library, or branch too much to vectorise.
#pragma once

#include "kernels/cpu/vector.h"
#include "kernels/table/elementwise.h"

namespace culprit::kernels::cpu {

/// A part of a Map, in plain memory. `out` may be one of the operands.
template <class T>
struct Block {
  MapOp op;
  T alpha, beta;
  T* out;
  const T* operands[3];
  Index count;
  bool ends_in_numbers;  ///< Every operand but the first is one value repeated.
};

/// Computes the block by a formula that vectorises, and is good to a few units in the last place. Each such
/// formula holds for ordinary values only. So the result is false, with nothing written, if the block has
/// another value, such as an infinity or a huge angle, or if the op has no such formula.
bool compute_by_shortcut(const Block<float>& block);

}  // namespace culprit::kernels::cpu
