#include "kernels/portable/reduction.h"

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

}  // namespace

void run(Device& device, const Reduce& kernel) {
  if (!test_mask_rows(device.backend(), kernel)) portable::run(device, kernel);
}

void run(Device& device, const ArgReduce& kernel) { portable::run(device, kernel); }
void run(Device& device, const Cumulate& kernel) { portable::run(device, kernel); }

}  // namespace culprit::kernels::cpu
