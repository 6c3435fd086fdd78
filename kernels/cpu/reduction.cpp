#include "kernels/portable/reduction.h"

#include "kernels/cpu/blocks.h"
#include "kernels/cpu/device.h"
#include "kernels/portable/math.h"

namespace culprit::kernels::cpu {
namespace {

/// Takes Any, All and CountNonzero along the rows of a mask, which need not be widened for that.
bool count_mask_rows(Backend& backend, const Reduce& reduce) {
  using enum ReduceOp;
  const ReduceOp op = reduce.op;
  if (reduce.in.dtype != DType::Bool || (op != All && op != Any && op != CountNonzero)) return false;
  const portable::FoldPlan plan(reduce);
  if (plan.inner != 1 || reduce.divisor != 1) return false;
  portable::Staging staging(backend);
  const auto* mask = static_cast<const std::uint8_t*>(staging.input(plan.in, DType::Bool).data);
  const portable::View out(plan.out);
  parallel_for(plan.outer, plan.length / 8, [&](Index begin, Index end) {
    vectorized([&](auto) {
      for (Index row = begin; row < end; ++row) {
        Index total = 0;
        each_block(row * plan.length, (row + 1) * plan.length, [&](Index first, Index count) {
          total += portable::sum(Lanes(), count, [&](Index i) { return int{mask[first + i] != 0}; });
        });
        out.set(row, op == CountNonzero ? total : Index{op == All ? total == plan.length : total > 0});
      }
    });
  });
  return true;
}

bool sums_floats(const Reduce& reduce) {
  return reduce.op == ReduceOp::Sum && reduce.in.dtype == DType::Float32 &&
         reduce.out.dtype == DType::Float32;
}

/// Takes the sums of floats over axes on both sides of one that is kept, as in the gradient of a bias for
/// each channel. The outer one goes first, which saves copying the input into another order.
bool add_outer_axis_first(Backend& backend, const Reduce& reduce) {
  if (!sums_floats(reduce) || reduce.in.numel() < 4 * kBlock) return false;
  const Dims order = memory_order(reduce.in);
  const Array in = permuted(reduce.in, order), out = permuted(reduce.out, order);
  const auto next_axis = [&](int axis, bool folded) {
    while (axis < in.rank() && (in.shape[axis] == 1 || (out.shape[axis] == 1) != folded)) ++axis;
    return axis;
  };
  const int outer = next_axis(0, true), kept = next_axis(outer, false);
  if (next_axis(kept, true) == in.rank() || !is_contiguous(in)) return false;
  Dims shape = in.shape;
  std::fill(shape.begin() + outer, shape.begin() + kept, 1);
  portable::Staging staging(backend);
  const Array partial = staging.scratch(DType::Float32, shape);
  backend.launch(Reduce{ReduceOp::Sum, partial, in});
  backend.launch(Reduce{ReduceOp::Sum, out, partial, reduce.divisor});
  return true;
}

/// Takes the sums of a few rows of floats, as in the gradient of a repeat. They need no second stage.
bool add_few_rows(Backend& backend, const Reduce& reduce) {
  if (!sums_floats(reduce) || reduce.divisor != 1) return false;
  if (reduce.in.numel() == 0 || reduce.in.numel() > 64 * reduce.out.numel()) return false;
  const portable::FoldPlan plan(reduce);
  const Index rows = plan.length, width = plan.inner;
  if (width < (rows > 16 ? 128 : 8)) return false;
  portable::Staging staging(backend);
  const float* in = staging.read<float>(plan.in);
  float* out = staging.write<float>(plan.out);
  parallel_for(reduce.out.numel(), rows, [&](Index begin, Index end) {
    vectorized([=](auto) {
      each_block(begin, end, width, [&](Index first, Index count) {
        const float* top = in + first / width * rows * width + first % width;
        Lanes().each(count, [&](Index i) { out[first + i] = top[i] + 0; });  // Which turns -0 into 0.
        for (Index row = 1; row < rows; ++row)
          Lanes().each(count, [&](Index i) { out[first + i] += top[row * width + i]; });
      });
    });
  });
  staging.finish();
  return true;
}

/// Takes the extremes down the columns of wide matrices of floats, a lane for each, which spares transposing
/// them.
bool pick_down_columns(Backend& backend, const ArgReduce& pick) {
  const Index length = pick.in.shape[pick.axis], width = extent(pick.in.shape, pick.axis + 1, pick.in.rank());
  if (pick.in.dtype != DType::Float32 || !is_contiguous(pick.in) || width < 16 || length == 0 ||
      length >> 31 != 0)
    return false;
  portable::Staging staging(backend);
  const auto* in = static_cast<const float*>(pick.in.data);
  Index* indices = staging.write<Index>(pick.indices);
  const auto pick_strip = [=, sign = pick.largest ? 1.F : -1.F](Index first, Index count) {
    const float* top = in + first / width * length * width + first % width;
    float bests[kBlock];
    std::int32_t places[kBlock];
    Lanes().each(count, [&](Index i) { bests[i] = sign * top[i], places[i] = 0; });
    for (std::int32_t row = 1; row < length; ++row) {
      Lanes().each(count, [&](Index i) {
        const float value = sign * top[row * width + i], best = bests[i];
        const bool wins = (best == best) & !(value <= best);  // The first NaN stays.
        bests[i] = portable::math::maximum(best, value);
        places[i] = std::max(places[i], wins * row);
      });
    }
    std::copy_n(places, count, indices + first);
  };
  parallel_for(pick.indices.numel(), length, [&](Index begin, Index end) {
    vectorized([=](auto) { each_block(begin, end, width, pick_strip); });
  });
  staging.finish();
  if (pick.values) backend.launch(Gather{pick.values, pick.in, pick.indices, pick.axis});
  return true;
}

/// Takes the running totals down the columns of wide matrices, a lane for each, which spares transposing
/// them.
bool cumulate_columns(Backend& backend, const Cumulate& scan) {
  const Index length = scan.in.shape[scan.axis], width = extent(scan.in.shape, scan.axis + 1, scan.in.rank());
  if (scan.places || width < 16 || length == 0 || !is_contiguous(scan.out)) return false;
  portable::with_number_type(std::max(scan.in.dtype, scan.out.dtype), [&]<class T>(T) {
    portable::Staging staging(backend);
    const T* in = staging.read<T>(scan.in);
    T* out = staging.write<T>(scan.out);
    portable::with_fold(scan.op, [&]<class Op>(Op) {
      const auto scan_strip = [=, reverse = scan.reverse](Index first, Index count) {
        using Total = portable::Wide<T>;
        Total totals[kBlock];
        std::fill_n(totals, count, Op::template kIdentity<Total>);
        for (Index row = 0; row < length; ++row) {
          const Index at =
              (first / width * length + (reverse ? length - 1 - row : row)) * width + first % width;
          Lanes().each(count, [&](Index i) {
            out[at + i] = static_cast<T>(totals[i] = Op{}(totals[i], Total(in[at + i])));
          });
        }
      };
      parallel_for(scan.in.numel() / length, length, [&](Index begin, Index end) {
        vectorized_for<T>([=](auto) { each_block(begin, end, width, scan_strip); });
      });
    });
    staging.finish();
  });
  return true;
}

}  // namespace

void run(Device& device, const Reduce& kernel) {
  Backend& backend = device.backend();
  if (count_mask_rows(backend, kernel) || add_outer_axis_first(backend, kernel) ||
      add_few_rows(backend, kernel))
    return;
  portable::run(device, kernel);
}

void run(Device& device, const ArgReduce& kernel) {
  if (!pick_down_columns(device.backend(), kernel)) portable::run(device, kernel);
}

void run(Device& device, const Cumulate& kernel) {
  if (!cumulate_columns(device.backend(), kernel)) portable::run(device, kernel);
}

}  // namespace culprit::kernels::cpu
