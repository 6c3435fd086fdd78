#include <cmath>

#include "engine/autograd/in_place.h"
#include "engine/nn/layer.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/concat.h"
#include "engine/ops/map.h"
#include "engine/ops/reductions.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/observer.h"

namespace culprit::engine {
namespace {

using ops::MapOp;

std::vector<Tensor> gradients_of(const Value& parameters) {
  std::vector<Tensor> gradients;
  for (const Value& parameter : parameters.is_tensor() ? std::vector{parameters} : parameters.elements()) {
    if (parameter.tensor()->grad) gradients.push_back(parameter.tensor()->grad);
  }
  return gradients;
}

/// Maps each gradient in place, and tells the observers.
void clip_each(const std::vector<Tensor>& gradients, double limit, const auto& clip) {
  context().notify(&Observer::before_clipping);
  for (const Tensor& gradient : gradients) {
    clip(gradient);
    note_write(gradient);
  }
  context().notify(&Observer::on_clipping, limit);
}

Tensor clip_norm(const Value& parameters, double max_norm, const Value& norm_type, bool error_if_nonfinite,
                 const Value& /*foreach*/) {
  const Scoped named(context().site.op, "clip_grad_norm_"_name);
  const NoGrad no_grad;
  const double order =
      norm_type.text() != nullptr && *norm_type.text() == "inf" ? INFINITY : norm_type.number();
  const std::vector<Tensor> gradients = gradients_of(parameters);

  std::vector<Tensor> norms;
  norms.reserve(gradients.size());
  for (const Tensor& gradient : gradients) norms.push_back(ops::vector_norm(gradient, order));
  Tensor total =
      norms.empty() ? Tensor::full({}, 0, DType::Float32) : ops::vector_norm(ops::stack(norms), order);
  if (error_if_nonfinite && ops::map(MapOp::IsFinite, {total}).item() == 0) {
    refuse(
        "The total norm of order {} for gradients from `parameters` is non-finite, so it cannot be clipped.",
        order);
  }
  const Tensor factor = ops::map(MapOp::Minimum, {max_norm / (total + 1e-6), 1});
  clip_each(gradients, max_norm, [&](const Tensor& gradient) {
    ops::map_into(gradient, MapOp::Mul, {gradient, factor});
  });
  return total;
}

void clip_values(const Value& parameters, double limit, const Value& /*foreach*/) {
  const Scoped named(context().site.op, "clip_grad_value_"_name);
  clip_each(gradients_of(parameters), limit, [&](const Tensor& gradient) {
    ops::map_into(gradient, MapOp::Clamp, {gradient, -limit, limit});
  });
}

}  // namespace

void add_clipping(Namespace& nn) {
  Namespace& utils = nn.at("utils");
  utils.add({"clip_grad_norm_(parameters, max_norm, norm_type=2.0, error_if_nonfinite=False, foreach=None)",
             clip_norm});
  utils.add("clip_grad_norm", *utils.attribute("clip_grad_norm_"));
  utils.add({"clip_grad_value_(parameters, clip_value, foreach=None)", clip_values});
}

}  // namespace culprit::engine
