#pragma once

#include "kernels/portable/folds.h"

namespace culprit::kernels::portable {

/// A Reduce with its axes permuted so that, row by row, `in` is [outer, length, inner] and the middle axis
/// is the one to fold. The order is that of in's memory where that has this form.
struct FoldPlan {
  explicit FoldPlan(const Reduce& reduce);

  Array out, in;
  Index outer = 1, length = 1, inner = 1;
};

/// Runs the ops that are a Map followed by another Reduce, and returns whether this was one.
bool reduce_through_map(Backend& backend, const Reduce& reduce);

/// Calls `visit` with the function that Sum, Prod, Max or Min folds by.
template <class Visit>
void with_fold(ReduceOp op, Visit visit) {
  switch (op) {
    case ReduceOp::Prod: return visit(Times{});
    case ReduceOp::Max: return visit(Larger{});
    case ReduceOp::Min: return visit(Smaller{});
    default: return visit(Plus{});
  }
}

template <class T>
struct Squares {
  const T* values;
  CULPRIT_BODY T operator()(Cell cell) const { return Times{}(values[cell.element], values[cell.element]); }
};

template <class Device>
void run(Device& device, const Reduce& kernel) {
  if (kernel.out.numel() == 0 || reduce_through_map(device.backend(), kernel)) return;
  const FoldPlan plan(kernel);
  // Floats count a piece of a mask exactly, and theirs are the fastest loops.
  const DType arithmetic =
      kernel.in.dtype == DType::Bool ? DType::Float32 : std::max(kernel.in.dtype, kernel.out.dtype);
  with_number_type(arithmetic, [&]<class T>(T) {
    Staging staging(device.backend());
    const T* in = staging.read<T>(plan.in);
    const auto fold = [&]<class Op>(Op, auto term) {
      if (plan.inner == 1) return fold_runs<T, Op>(device, plan.out, plan.length, term, kernel.divisor);
      fold_columns<T, Op>(device, plan.out, {plan.outer, plan.length, plan.inner}, term, kernel.divisor);
    };
    if (kernel.op == ReduceOp::SumSquares) return fold(Plus{}, Squares<T>{in});
    with_fold(kernel.op, [&](auto op) { fold(op, Elements<T>{in}); });
  });
}

template <class T>
struct ArgReduceBody {
  View values, indices;
  const T* in;
  Index length;
  bool largest;

  CULPRIT_BODY void operator()(Index row) const {
    const T* line = in + row * length;
    Index place = 0;
    T best = line[0];
    for (Index i = 1; i < length && best == best; ++i) {
      if (largest ? line[i] <= best : line[i] >= best) continue;
      best = line[i];
      place = i;
    }
    values.set(row, best);
    indices.set(row, place);
  }
};

template <class Device>
void run(Device& device, const ArgReduce& kernel) {
  const Index length = kernel.in.shape[kernel.axis];
  if (length == 0) return;
  with_number_type(kernel.in.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    const T* in = staging.read<T>(with_last(kernel.in, kernel.axis));
    device.for_each(kernel.indices.numel(), 8 + 2 * length,
                    ArgReduceBody<T>{kernel.values, kernel.indices, in, length, kernel.largest});
  });
}

template <class T, class Op>
struct CumulateBody {
  T* out;
  const T* in;
  Index length;
  bool reverse;

  CULPRIT_BODY void operator()(Index row) const {
    Wide<T> total = Op::template kIdentity<Wide<T>>;
    for (Index n = 0; n < length; ++n) {
      const Index i = row * length + (reverse ? length - 1 - n : n);
      total = Op{}(total, Wide<T>(in[i]));
      out[i] = static_cast<T>(total);
    }
  }
};

template <class Device>
void run(Device& device, const Cumulate& kernel) {
  if (kernel.in.numel() == 0) return;
  const Index length = kernel.in.shape[kernel.axis];
  with_number_type(std::max(kernel.in.dtype, kernel.out.dtype), [&]<class T>(T) {
    Staging staging(device.backend());
    T* out = staging.write<T>(with_last(kernel.out, kernel.axis));
    const T* in = staging.read<T>(with_last(kernel.in, kernel.axis));
    with_fold(kernel.op, [&]<class Op>(Op) {
      device.for_each(kernel.in.numel() / length, 4 * length,
                      CumulateBody<T, Op>{out, in, length, kernel.reverse});
    });
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
