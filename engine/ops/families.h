// The parts of declare_tensor_ops(), one for each file of ops.
#pragma once

#include "engine/ops/op.h"

namespace culprit::engine::ops {

inline constexpr int kFunction = kTorch | kMethod;
inline constexpr int kWritable = kTorch | kMethod | kInPlace;

void declare_arithmetic(OpList& ops);
void declare_unary(OpList& ops);
void declare_comparisons(OpList& ops);
void declare_where(OpList& ops);
void declare_reductions(OpList& ops);
void declare_scans(OpList& ops);
void declare_statistics(OpList& ops);
void declare_sort(OpList& ops);
void declare_counting(OpList& ops);
void declare_matmul(OpList& ops);
void declare_einsum(OpList& ops);
void declare_views(OpList& ops);
void declare_slicing(OpList& ops);
void declare_concat(OpList& ops);
void declare_gather(OpList& ops);
void declare_scatter(OpList& ops);
void declare_subscript(OpList& ops);
void declare_creation(OpList& ops);
void declare_random(OpList& ops);
void declare_conversions(OpList& ops);
void declare_properties(OpList& ops);
void declare_gradients(OpList& ops);
void declare_writes(OpList& ops);

}  // namespace culprit::engine::ops
