// Ops that exist only in place. The in-place forms of the others come from their declarations.
#include "engine/autograd/in_place.h"
#include "engine/ops/creation.h"
#include "engine/ops/families.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/tensor/errors.h"

namespace culprit::engine::ops {
namespace {

using In = const Tensor&;

Tensor copy(In target, const Value& source, bool /*non_blocking*/) {
  const Tensor values = source.is_tensor() ? source.tensor() : scalar_tensor(source, target.dtype());
  if (broadcast_shapes(target.shape(), values.shape()) != target.shape()) {
    refuse("output with shape {} doesn't match the broadcast shape {}", target.shape(), values.shape());
  }
  overwrite(target, values);
  return target;
}

Tensor fill(In target, const Value& value) {
  if (value.is_tensor() && value.tensor().dim() > 0) {
    refuse("fill_ only supports 0-dimension value tensor but got tensor with {} dimensions.",
           value.tensor().dim());
  }
  // Unlike other writes, this one may go to a tensor that repeats its elements.
  Tensor distinct = target;
  for (int axis = 0; axis < target.dim(); ++axis) {
    if (target.strides()[axis] == 0 && target.size(axis) > 1) distinct = narrow(distinct, axis, 0, 1);
  }
  overwrite(distinct, scalar_tensor(value, target.dtype()));
  return target;
}

Tensor fill_diagonal(In target, const Value& value) {
  if (target.dim() != 2) refuse("fill_diagonal_ expects a matrix, but got {} dimensions", target.dim());
  fill(diagonal(target), value);
  return target;
}

/// The in-place form of the view op with this name.
Tensor restride(const char* name, std::span<const Value> arguments) {
  const Tensor& target = arguments[0].tensor();
  change_geometry(target, [&](In old) {
    std::vector<Value> rest(arguments.begin(), arguments.end());
    rest[0] = old;
    return op(name).function.invoke(rest).tensor();
  });
  return target;
}

}  // namespace

void declare_writes(OpList& ops) {
  using All = std::span<const Value>;
  ops.push_back({{"copy_(input, src, non_blocking=False)", copy},
                 kMethod,
                 {"x.clone().copy_(y_4)", "k.clone().copy_(p)"}});
  ops.push_back({{"fill_(input, value)", fill}, kFunction, {"x.clone().fill_(y_0d)", "k.clone().fill_(2)"}});
  ops.push_back(
      {{"zero_(input)", [](In x) { return fill(x, 0); }}, kFunction, {"t = x.clone(); t[1].zero_(); t"}});
  ops.push_back(
      {{"fill_diagonal_(input, fill_value, ...)", fill_diagonal}, kMethod, {"x.clone().fill_diagonal_(5)"}});
  ops.push_back({{"squeeze_(input, dim=None)", [](All all) { return restride("squeeze", all); }},
                 kMethod,
                 {"t = x_3x1.clone(); t.squeeze_(1); t"}});
  ops.push_back({{"unsqueeze_(input, dim)", [](All all) { return restride("unsqueeze", all); }},
                 kMethod,
                 {"t = x.clone()[1]; t.unsqueeze_(0); t"}});
  ops.push_back({{"transpose_(input, dim0, dim1)", [](All all) { return restride("transpose", all); }},
                 kMethod,
                 {"x_2x3x4.clone().transpose_(0, 2)"}});
  ops.push_back({{"t_(input)", [](All all) { return restride("t", all); }}, kMethod, {"x.clone().t_()"}});
}

}  // namespace culprit::engine::ops
