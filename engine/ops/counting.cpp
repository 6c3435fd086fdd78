// Ops that count equal or nearby values.
#include <cmath>

#include "engine/ops/arithmetic.h"
#include "engine/ops/concat.h"
#include "engine/ops/creation.h"
#include "engine/ops/families.h"
#include "engine/ops/gather.h"
#include "engine/ops/map.h"
#include "engine/ops/reductions.h"
#include "engine/ops/sort.h"
#include "engine/ops/views.h"
#include "engine/ops/where.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/errors.h"
#include "engine/values/containers.h"

namespace culprit::engine::ops {
namespace {

/// The sum of the weights that fall in each bin.
Tensor tally(const Tensor& bins, const Tensor& weights, std::int64_t count) {
  return scatter_gradient(weights.broadcast_to(bins.shape()), 0, bins, {count});
}

Tensor one() { return Tensor::full({}, 1, DType::Int64); }

/// Collapses each run of equal `values`. If they have been reordered, `origins` gives the position of each in
/// an input of this shape.
Value collapse_runs(const Tensor& values, const Tensor& origins, const Dims& shape, bool inverse,
                    bool counts) {
  const std::int64_t others = std::max<std::int64_t>(values.numel() - 1, 0);
  const Tensor starts = Tensor::full(values.shape(), 1, DType::Bool);
  map_into(narrow(starts, 0, -others, others), MapOp::NotEqual,
           {narrow(values, 0, -others, others), narrow(values, 0, 0, others)});
  const Tensor firsts = nonzero_positions(starts);
  std::vector<Value> results{gather_values(values, 0, firsts, firsts.shape())};
  if (!inverse && !counts) return results[0];
  if (inverse) {
    fill_values(narrow(starts, 0, 0, values.numel() - others), 0);
    const Tensor runs = cumsum(starts, 0);
    results.emplace_back(
        reshape_result(origins ? scatter_gradient(runs, 0, origins, runs.shape()) : runs, shape));
  }
  if (counts) {
    const Tensor bounds = cat({firsts, Tensor::full({1}, static_cast<double>(values.numel()), DType::Int64)});
    results.emplace_back(narrow(bounds, 0, 1, firsts.numel()) - firsts);
  }
  return make_tuple(std::move(results));
}

Value unique(const Tensor& input, bool /*sorted*/, bool inverse, bool counts) {
  const Picked order = sorted(flatten(input.detach()), 0, false);
  return collapse_runs(order.values, order.indices, input.shape(), inverse, counts);
}

Value unique_consecutive(const Tensor& input, bool inverse, bool counts) {
  return collapse_runs(flatten(input.detach()), {}, input.shape(), inverse, counts);
}

Tensor bincount(const Tensor& input, const std::optional<Tensor>& weights, std::int64_t least) {
  if (input.dim() != 1 || input.is_floating() || input.dtype() == DType::Bool ||
      (input.numel() > 0 && amin(input).item() < 0)) {
    refuse("bincount only supports 1-d non-negative integral inputs.");
  }
  if (least < 0) refuse("minlength should be >= 0");
  if (weights && weights->shape() != input.shape()) {
    refuse("weights should be 1-d and have the same length as input");
  }
  const auto needed = input.numel() > 0 ? static_cast<std::int64_t>(amax(input).item()) + 1 : 0;
  const Tensor amounts =
      !weights ? one()
               : copy_of(*weights, weights->dtype() == DType::Float32 ? DType::Float32 : DType::Float64);
  return tally(input, amounts, std::max(needed, least));
}

Tensor histc(const Tensor& input, std::int64_t bins, double low, double high) {
  if (bins <= 0) refuse("bins must be > 0");
  const Tensor values = flatten(input.detach());
  if (low == high && values.numel() > 0)
    std::tie(low, high) = std::pair(amin(values).item(), amax(values).item());
  if (low == high) std::tie(low, high) = std::pair(low - 1, high + 1);
  if (!std::isfinite(high - low)) refuse("torch.histc: range of [{}, {}] is not finite", low, high);
  if (low > high) refuse("torch.histc: max must be larger than min");
  const Tensor inside = map(MapOp::Equal, {values, clamp(values, low, high)});
  const Tensor places = (cast(values, DType::Float64) - low) * bins / (high - low);
  const Tensor bin = cast(where(inside, clamp(places, {}, bins - 1), 0), DType::Int64);
  return cast(tally(bin, cast(inside, DType::Int64), bins), input.dtype());
}

}  // namespace

void declare_counting(OpList& ops) {
  ops.push_back({{"unique(input, sorted=True, return_inverse=False, return_counts=False)", unique},
                 kFunction,
                 {"k.unique()", "torch.unique(i, return_inverse=True, return_counts=True)"}});
  ops.push_back({{"unique_consecutive(input, return_inverse=False, return_counts=False)", unique_consecutive},
                 kFunction,
                 {"i_9.unique_consecutive(True, True)"}});
  ops.push_back({{"bincount(input, weights=None, minlength=0)", bincount},
                 kFunction,
                 {"i_9.bincount()", "torch.bincount(i_9, c_9, minlength=5)"}});
  ops.push_back({{"histc(input, bins=100, min=0, max=0)", histc},
                 kFunction,
                 {"torch.histc(i * 0.5, 4)", "torch.histc(k * 1.0, 3, -2, 4)"}});
}

}  // namespace culprit::engine::ops
