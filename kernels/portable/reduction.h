#pragma once

#include "kernels/portable/columns.h"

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

template <class T>
struct Magnitudes {
  const T* values;
  CULPRIT_BODY T operator()(Cell cell) const { return std::abs(values[cell.element]); }
};

template <class Device>
void run(Device& device, const Reduce& kernel) {
  if (kernel.out.numel() == 0 || reduce_through_map(device.backend(), kernel)) return;
  const FoldPlan plan(kernel);
  if constexpr (ManyThreads<Device>) {
    const bool in_float = is_computed_in_float(kernel.in.dtype) && is_computed_in_float(kernel.out.dtype);
    if (kernel.op == ReduceOp::Sum && in_float && plan.outer == 1 && plan.inner > 1) {
      return with_packets<Device>(kernel.in.dtype, plan.inner, [&]<class Stored>(Stored) {
        ColumnWork<Stored, Device> work(device, plan.length, plan.inner);
        work.sum(plan.out, Elements<Stored>{work.template read<Stored>(plan.in)}, kernel.divisor);
      });
    }
  }
  // Floats count a piece of a mask exactly, and theirs are the fastest loops.
  const DType arithmetic =
      kernel.in.dtype == DType::Bool ? DType::Float32 : std::max(kernel.in.dtype, kernel.out.dtype);
  with_number_type(arithmetic, [&]<class T>(T) {
    Staging staging(device.backend());
    const T* in = staging.read<T>(plan.in);
    const auto fold = [&]<class Op>(Op, auto term) {
      if (plan.inner == 1) return fold_runs<T, Op>(device, plan.out, plan.length, term, kernel.divisor);
      fold_columns<T, Op>(device, plan.out, {device, plan.outer, plan.length, plan.inner}, term,
                          kernel.divisor);
    };
    if (kernel.op == ReduceOp::SumSquares) return fold(Plus{}, Squares<T>{in});
    if (kernel.op == ReduceOp::SumAbs) return fold(Plus{}, Magnitudes<T>{in});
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

/// An element's place if it is its line's extreme, which is NaN if any element is.
template <class T>
struct PlaceOfExtreme {
  const T *in, *extremes;
  CULPRIT_BODY Index operator()(Cell cell) const {
    const T value = in[cell.element];
    return value == extremes[cell.line] || value != value ? cell.column : Smaller::kIdentity<Index>;
  }
};

/// Two folds, which many threads can share: one finds the extreme, and one its first place.
template <class T, class Device>
void arg_reduce_by_folds(Device& device, const ArgReduce& kernel, const T* in) {
  Staging staging(device.backend());
  const Index lines = kernel.indices.numel(), length = kernel.in.shape[kernel.axis];
  const T* extremes = staging.scratch<T>(lines);
  device.backend().launch(Reduce{kernel.largest ? ReduceOp::Max : ReduceOp::Min,
                                 array_of(extremes, {lines, 1}), array_of(in, {lines, length})});
  fold_runs<Index, Smaller>(device, kernel.indices, length, PlaceOfExtreme<T>{in, extremes}, 1);
  if (kernel.values) device.backend().launch(Gather{kernel.values, kernel.in, kernel.indices, kernel.axis});
}

template <class Device>
void run(Device& device, const ArgReduce& kernel) {
  const Index length = kernel.in.shape[kernel.axis];
  if (length == 0) return;
  with_number_type(kernel.in.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    const T* in = staging.read<T>(with_last(kernel.in, kernel.axis));
    if constexpr (ManyThreads<Device>) {
      if (length >= 128) return arg_reduce_by_folds(device, kernel, in);
    }
    device.for_each(kernel.indices.numel(), 8 + 2 * length,
                    ArgReduceBody<T>{kernel.values, kernel.indices, in, length, kernel.largest});
  });
}

/// A task is a line, or with kSplits a piece of one, whose total starts from that of the pieces before it.
template <class T, class Op, bool kSplits>
struct CumulateBody {
  T* out;  ///< Null to find only each piece's own total.
  Wide<T>* totals;
  const T* in;
  Index length, pieces;
  bool reverse;

  CULPRIT_BODY void operator()(Index task) const {
    const Index row = kSplits ? task / pieces : task, piece = kSplits ? task % pieces : 0;
    const Index steps = kSplits ? ceil_div(length, pieces) : length;
    const bool writes = !kSplits || out != nullptr;
    Wide<T> total = writes && piece > 0 ? totals[task - 1] : Op::template kIdentity<Wide<T>>;
    for (Index n = piece * steps, end = least(n + steps, length); n < end; ++n) {
      const Index i = row * length + (reverse ? length - 1 - n : n);
      total = Op{}(total, Wide<T>(in[i]));
      if (writes) out[i] = static_cast<T>(total);
    }
    if (!writes) totals[task] = total;
  }
};

template <class T, class Op>
struct RunningExtremeBody {
  T* out;
  Index* places;
  const T* in;
  Index length;

  CULPRIT_BODY void operator()(Index row) const {
    T best = Op::template kIdentity<T>;
    for (Index i = 0, place = 0, at = row * length; i < length; ++i, ++at) {
      const T value = in[at];
      out[at] = best = Op{}(best, value);
      const bool is_best = value == best || value != value;
      // Integers tie too often for a branch to be predicted.
      places[at] = place = std::is_integral_v<T> ? greatest(place, i * is_best) : is_best ? i : place;
    }
  }
};

template <class Device>
void run(Device& device, const Cumulate& kernel) {
  if (kernel.in.numel() == 0) return;
  const Index length = kernel.in.shape[kernel.axis], rows = kernel.in.numel() / length;
  with_number_type(std::max(kernel.in.dtype, kernel.out.dtype), [&]<class T>(T) {
    // A piece's product may overflow where the running one, after a zero, does not. That would make a NaN.
    const bool splits = length >= 128 && (kernel.op != ReduceOp::Prod || std::is_integral_v<T>);
    const Index pieces = splits ? pieces_for<Device>(rows, length, 16) : 1;
    Staging staging(device.backend());
    T* out = staging.write<T>(with_last(kernel.out, kernel.axis));
    const T* in = staging.read<T>(with_last(kernel.in, kernel.axis));
    if (kernel.places) {
      Index* places = staging.write<Index>(with_last(kernel.places, kernel.axis));
      if (kernel.op == ReduceOp::Max) {
        device.for_each(rows, 4 * length, RunningExtremeBody<T, Larger>{out, places, in, length});
      } else {
        device.for_each(rows, 4 * length, RunningExtremeBody<T, Smaller>{out, places, in, length});
      }
      return staging.finish();
    }
    Wide<T>* totals = pieces > 1 ? staging.scratch<Wide<T>>(rows * pieces) : nullptr;
    with_fold(kernel.op, [&]<class Op>(Op) {
      const auto scan = [&](T* to) {
        device.for_each(
            rows * pieces, 4 * length / pieces,
            CumulateBody<T, Op, ManyThreads<Device>>{to, totals, in, length, pieces, kernel.reverse});
      };
      if (pieces > 1) {
        scan(nullptr);
        const Array by_row = array_of(totals, {rows, pieces});
        device.backend().launch(Cumulate{kernel.op, by_row, by_row, 1});
      }
      scan(out);
    });
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
