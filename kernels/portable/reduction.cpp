#include "kernels/portable/reduction.h"

namespace culprit::kernels::portable {

FoldPlan::FoldPlan(const Reduce& reduce) {
  Dims before, folded, after;
  bool interleaved = false;
  for (const Index axis : memory_order(reduce.in)) {
    if (reduce.in.shape[axis] == 1) {
      before.push_back(axis);
    } else if (reduce.out.shape[axis] == 1) {
      interleaved = interleaved || !after.empty();
      folded.push_back(axis);
    } else {
      (folded.empty() ? before : after).push_back(axis);
    }
  }
  Dims order = before;
  const auto append = [&](const Dims& axes, Index& size) {
    for (const Index axis : axes) {
      order.push_back(axis);
      size *= reduce.in.shape[axis];
    }
  };
  for (const Index axis : before) outer *= reduce.in.shape[axis];
  if (interleaved) append(after, outer);
  append(folded, length);
  if (!interleaved) append(after, inner);
  out = permuted(reduce.out, order);
  in = permuted(reduce.in, order);
}

bool reduce_through_map(Backend& backend, const Reduce& reduce) {
  using enum ReduceOp;
  const bool of_magnitudes = reduce.op == MaxAbs;
  if (!of_magnitudes && reduce.op != Any && reduce.op != All && reduce.op != CountNonzero) return false;
  if (reduce.in.numel() == 0) {
    backend.launch(Fill{reduce.out, reduce.op == All ? 1. : 0.});
    return true;
  }
  const Dims order = memory_order(reduce.in);
  const Array in = permuted(reduce.in, order);
  Staging staging(backend);
  const Array mapped = staging.scratch(of_magnitudes ? in.dtype : DType::Float32, in.shape);
  backend.launch(Map{of_magnitudes ? MapOp::Abs : MapOp::NotEqual, mapped, in, 0.});
  const ReduceOp op = reduce.op == All ? Min : reduce.op == CountNonzero ? Sum : Max;
  backend.launch(Reduce{op, permuted(reduce.out, order), mapped, reduce.divisor});
  return true;
}

}  // namespace culprit::kernels::portable
