#include "kernels/portable/reduction.h"

#include "kernels/cpu/blocks.h"
#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {
namespace {

/// Takes Any and All along the rows of a mask, which need not be widened for that.
bool test_mask_rows(Backend& backend, const Reduce& reduce) {
  const bool all = reduce.op == ReduceOp::All;
  if (reduce.in.dtype != DType::Bool || (!all && reduce.op != ReduceOp::Any)) return false;
  const portable::FoldPlan plan(reduce);
  if (plan.inner != 1 || plan.length < 32) return false;
  portable::Staging staging(backend);
  const auto* mask = static_cast<const std::uint8_t*>(staging.input(plan.in, DType::Bool).data);
  const portable::View out(plan.out);
  parallel_for(plan.outer, plan.length / 8, [&](Index first, Index last) {
    for (Index row = first; row < last; ++row) {
      const std::uint8_t* line = mask + row * plan.length;
      std::uint8_t exceptions = 0;
      for (Index i = 0; i < plan.length; ++i) exceptions |= (line[i] != 0) != all;
      out.set(row, Index{(exceptions != 0) != all});
    }
  });
  return true;
}

/// Takes the sums of a few rows of floats, as in the gradient of a repeat. They need no second stage.
bool add_few_rows(Backend& backend, const Reduce& reduce) {
  const bool of_floats = reduce.in.dtype == DType::Float32 && reduce.out.dtype == DType::Float32;
  if (reduce.op != ReduceOp::Sum || !of_floats || reduce.divisor != 1) return false;
  if (reduce.in.numel() == 0 || reduce.in.numel() > 16 * reduce.out.numel()) return false;
  const portable::FoldPlan plan(reduce);
  const Index rows = plan.length, width = plan.inner;
  if (width < 8) return false;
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

}  // namespace

void run(Device& device, const Reduce& kernel) {
  if (test_mask_rows(device.backend(), kernel) || add_few_rows(device.backend(), kernel)) return;
  portable::run(device, kernel);
}

void run(Device& device, const ArgReduce& kernel) { portable::run(device, kernel); }
void run(Device& device, const Cumulate& kernel) { portable::run(device, kernel); }

}  // namespace culprit::kernels::cpu
