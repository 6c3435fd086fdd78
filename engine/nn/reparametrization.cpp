// nn.utils.weight_norm and spectral_norm, which compute a weight from other members before each forward.
#include "engine/autograd/in_place.h"
#include "engine/nn/layer.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/creation.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/reductions.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/tensor/context.h"

namespace culprit::engine {
namespace {

using Role = Module::Role;

Tensor take_parameter(Module& module, const std::string& name) {
  const auto member = std::ranges::find(module.members(), Symbol(name), &Module::Member::name);
  if (member == module.members().end() || member->role != Role::Parameter || member->value.is_none()) {
    refuse("{} has no parameter `{}` to reparametrize", module.type_name(), name);
  }
  if (module.is_a("RNNBase")) ops::unsupported("a reparametrized RNN");
  Tensor parameter = member->value.tensor();
  module.remove(name);
  module.add(name, parameter.detach(), Role::Plain);
  return parameter;
}

/// Over every axis but `kept`, or over all.
Tensor norm_except(const Tensor& weight, std::optional<int> kept) {
  if (!kept) return ops::vector_norm(weight, 2);
  if (weight.dim() == 1) return ops::vector_norm(ops::unsqueeze(weight, 1), 2, {1});
  Dims axes = ops::all_axes(weight.dim());
  axes.erase(*kept);
  return ops::vector_norm(weight, 2, axes, true);
}

Value weight_norm(Module& module, const std::string& name, std::optional<std::int64_t> dim) {
  const Tensor weight = take_parameter(module, name).detach();
  const auto kept = dim.value_or(-1) == -1 ? std::nullopt : std::optional(ops::wrap_axis(*dim, weight.dim()));
  const Symbol length = name + "_g", direction = name + "_v";
  module.add(length, make_parameter(norm_except(weight, kept)), Role::Parameter);
  module.add(direction, make_parameter(weight), Role::Parameter);
  module.computed_members.push_back({name, [=](Module& self) {
                                       const Scoped named(context().site.op, "weight_norm"_name);
                                       const Tensor& v = self.find(direction)->tensor();
                                       return v * (self.find(length)->tensor() / norm_except(v, kept));
                                     }});
  return module.shared_from_this();
}

Tensor as_matrix(const Tensor& weight, int rows_axis) {
  Dims order = ops::all_axes(weight.dim());
  order.erase(rows_axis);
  order.insert(0, rows_axis);
  return ops::reshape(ops::permute(weight, order), {weight.size(rows_axis), -1});
}

Tensor unit(const Value& vector, double eps) { return "normalize"_op(vector, 2, 0, eps).tensor(); }

Value spectral_norm(Module& module, const std::string& name, std::int64_t iterations, double eps,
                    std::optional<std::int64_t> dim) {
  if (iterations <= 0)
    refuse("Expected n_power_iterations to be positive, but got n_power_iterations={}", iterations);
  const Tensor weight = take_parameter(module, name);
  const int rows_axis =
      ops::wrap_axis(dim.value_or(module.type_name().starts_with("ConvTranspose") ? 1 : 0), weight.dim());
  const Dims sizes = as_matrix(weight.detach(), rows_axis).shape();
  const Symbol original = name + "_orig", left = name + "_u", right = name + "_v";
  module.add(original, weight, Role::Parameter);
  module.add(left, unit(ops::random(ops::Distribution::Normal, {sizes[0]}, weight.dtype()), eps),
             Role::Buffer);
  module.add(right, unit(ops::random(ops::Distribution::Normal, {sizes[1]}, weight.dtype()), eps),
             Role::Buffer);

  module.computed_members.push_back({name, [=](Module& self) {
                                       const Scoped named(context().site.op, "spectral_norm"_name);
                                       const Tensor &values = self.find(original)->tensor(),
                                                    matrix = as_matrix(values, rows_axis);
                                       Tensor u = self.find(left)->tensor(), v = self.find(right)->tensor();
                                       if (self.training) {
                                         const NoGrad no_grad;
                                         for (std::int64_t i = 0; i < iterations; ++i) {
                                           overwrite(v, unit("matmul"_op(u, matrix), eps));
                                           overwrite(u, unit("matmul"_op(matrix, v), eps));
                                         }
                                         // The gradient reads copies, so that a second forward can come
                                         // before it.
                                         u = ops::clone(u);
                                         v = ops::clone(v);
                                       }
                                       return values / "matmul"_op(u, "matmul"_op(matrix, v));
                                     }});
  return module.shared_from_this();
}

}  // namespace

void add_reparametrizations(Namespace& nn) {
  nn.at("utils").add({"weight_norm(module, name='weight', dim=0)", weight_norm});
  nn.at("utils").add(
      {"spectral_norm(module, name='weight', n_power_iterations=1, eps=1e-12, dim=None)", spectral_norm});
}

}  // namespace culprit::engine
