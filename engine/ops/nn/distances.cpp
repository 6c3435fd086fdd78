// Distances between embeddings, and the losses built on them.
#include "engine/ops/arithmetic.h"
#include "engine/ops/dtypes.h"
#include "engine/ops/map.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/loss.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/reductions.h"
#include "engine/ops/shapes.h"
#include "engine/ops/unary.h"
#include "engine/ops/views.h"
#include "engine/ops/where.h"

namespace culprit::engine::ops {
namespace {

Tensor normalize(const Tensor& input, double order, const std::optional<Dims>& axes, double eps) {
  return input / clamp(vector_norm(input, order, axes.value_or(Dims()), true), eps, {});
}

Tensor cosine_similarity(const Tensor& first, const Tensor& second, std::int64_t axis, double eps) {
  const Dims shape = broadcast_shapes(first.shape(), second.shape());
  const auto unit = [&](const Tensor& vectors) {
    // Only the vectors' own axis needs repeating before their norms are taken.
    Dims own = joined(Dims::filled(shape.size() - vectors.dim(), 1), vectors.shape());
    if (!own.empty()) own[wrap_axis(axis, own.size())] = shape[wrap_axis(axis, own.size())];
    const Tensor spread = expand(cast(vectors, result_type({first, second})), own),
                 norms = vector_norm(spread, 2, {axis}, true);
    // The floor changes the value but not the gradient.
    return spread / (norms + clamp(eps - norms.detach(), 0, {}));
  };
  return sum(unit(first) * unit(second), {axis});
}

Tensor pairwise_distance(const Tensor& first, const Tensor& second, double order, double eps, bool keepdim) {
  return vector_norm(first - second + eps, order, {-1}, keepdim);
}

Tensor cosine_embedding_loss(const Tensor& first, const Tensor& second, const Tensor& target, double margin,
                             const Value& size_average, const Value& reduce, const std::string& reduction) {
  if (target.dim() > 1) refuse("0D or 1D target tensor expected, multi-target not supported");
  if (first.dim() != target.dim() + 1 || second.dim() != first.dim()) {
    refuse("{}D target tensor expects {}D input tensors, but found inputs with sizes {} and {}.",
           target.dim(), target.dim() + 1, first.shape(), second.shape());
  }
  const auto dot = [](const Tensor& a, const Tensor& b) { return sum(a * b, {-1}); };
  const Tensor cosines =
      dot(first, second) / sqrt((dot(first, first) + 1e-12) * (dot(second, second) + 1e-12));
  const Tensor losses = where(map(MapOp::Equal, {target, 1}), 1 - cosines, 0) +
                        where(map(MapOp::Equal, {target, -1}), clamp(cosines - margin, 0, {}), 0);
  return reduced(losses, reduction_of(reduction, size_average, reduce));
}

Tensor triplet_terms(const Tensor& anchor, const Tensor& positive, const Tensor& negative, double margin,
                     bool swap, const std::function<Tensor(const Tensor&, const Tensor&)>& distance) {
  if (margin <= 0) refuse("margin must be greater than 0, got {}", margin);
  if (anchor.dim() != positive.dim() || anchor.dim() != negative.dim()) {
    refuse(
        "The anchor, positive, and negative tensors are expected to have the same number of dimensions, but "
        "got: "
        "anchor {}D, positive {}D, and negative {}D inputs",
        anchor.dim(), positive.dim(), negative.dim());
  }
  const Tensor near = distance(anchor, positive), far = distance(anchor, negative);
  return clamp(margin + near - (swap ? minimum(far, distance(positive, negative)) : far), 0, {});
}

Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                           double margin, double order, double eps, bool swap, const Value& size_average,
                           const Value& reduce, const std::string& reduction) {
  const auto distance = [=](const Tensor& a, const Tensor& b) {
    return pairwise_distance(a, b, order, eps, false);
  };
  return reduced(triplet_terms(anchor, positive, negative, margin, swap, distance),
                 reduction_of(reduction, size_average, reduce));
}

Tensor triplet_margin_with_distance_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                                         const Value& function, double margin, bool swap,
                                         const std::string& reduction) {
  const auto distance = [&](const Tensor& a, const Tensor& b) {
    return function.is_none() ? pairwise_distance(a, b, 2, 1e-6, false)
                              : from_value<Object>(function).call({{a, b}}).tensor();
  };
  return reduced(triplet_terms(anchor, positive, negative, margin, swap, distance), reduction_of(reduction));
}

}  // namespace

void declare_distances(OpList& ops) {
  const auto declare = [&](Native function, int spellings, std::string_view saves,
                           std::vector<std::string_view> examples) {
    ops.push_back({.function = std::move(function),
                   .spellings = spellings,
                   .examples = std::move(examples),
                   .saves = saves,
                   .autocast = Autocast::Float32});
  };
  declare({"normalize(input, p=2.0, dim=1, eps=1e-12)", normalize}, kFunctional, "input",
          {"F.normalize(x)", "F.normalize(x_2x3x4, p=1, dim=-1)"});
  declare({"cosine_similarity(x1, x2, dim=1, eps=1e-08)", cosine_similarity}, kTorch | kFunctional, "x1, x2",
          {"F.cosine_similarity(x, y)", "F.cosine_similarity(x_3x1x4, y_2x4, dim=-1)"});
  declare({"pairwise_distance(x1, x2, p=2.0, eps=1e-06, keepdim=False)", pairwise_distance},
          kTorch | kFunctional, "result",
          {"F.pairwise_distance(x, y)", "F.pairwise_distance(x, y_4, 1, keepdim=True)"});
  declare({"cosine_embedding_loss(input1, input2, target, margin=0, size_average=None, reduce=None, "
           "reduction='mean')",
           cosine_embedding_loss},
          kFunctional, "input1, input2", {"F.cosine_embedding_loss(x, y, k_3.sign(), -0.5)"});
  declare({"triplet_margin_loss(anchor, positive, negative, margin=1.0, p=2, eps=1e-06, swap=False, "
           "size_average=None, reduce=None, reduction='mean')",
           triplet_margin_loss},
          kFunctional, "",
          {"F.triplet_margin_loss(x, y, z)", "F.triplet_margin_loss(x, y, z, swap=True, reduction='none')"});
  declare({"triplet_margin_with_distance_loss(anchor, positive, negative, *, distance_function=None, "
           "margin=1.0, swap=False, reduction='mean')",
           triplet_margin_with_distance_loss},
          kFunctional, "",
          {"F.triplet_margin_with_distance_loss(x, y, z, distance_function=F.cosine_similarity)"});
}

}  // namespace culprit::engine::ops
