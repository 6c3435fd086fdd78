#include "engine/ops/families.h"

namespace culprit::engine {

void declare_tensor_ops(OpList& ops) {
  ops::declare_arithmetic(ops);
  ops::declare_unary(ops);
  ops::declare_comparisons(ops);
  ops::declare_where(ops);
  ops::declare_reductions(ops);
  ops::declare_scans(ops);
  ops::declare_statistics(ops);
  ops::declare_sort(ops);
  ops::declare_counting(ops);
  ops::declare_matmul(ops);
  ops::declare_einsum(ops);
  ops::declare_views(ops);
  ops::declare_slicing(ops);
  ops::declare_concat(ops);
  ops::declare_gather(ops);
  ops::declare_scatter(ops);
  ops::declare_subscript(ops);
  ops::declare_creation(ops);
  ops::declare_random(ops);
  ops::declare_conversions(ops);
  ops::declare_properties(ops);
  ops::declare_gradients(ops);
  ops::declare_writes(ops);
}

}  // namespace culprit::engine
