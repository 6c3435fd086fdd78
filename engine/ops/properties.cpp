// What a tensor says about its own shape and type.
#include "engine/ops/dtypes.h"
#include "engine/ops/families.h"
#include "engine/ops/shapes.h"
#include "engine/tensor/errors.h"

namespace culprit::engine::ops {
namespace {

using In = const Tensor&;

Value one_or_all(const Dims& values, std::optional<std::int64_t> dim) {
  if (!dim) return values;
  if (values.empty()) refuse("Dimension specified as {} but tensor has no dimensions", *dim);
  return values[wrap_axis(*dim, values.size())];
}

}  // namespace

void declare_properties(OpList& ops) {
  ops.push_back({{"shape(input)", [](In x) { return x.shape(); }}, kProperty, {"x.shape"}});
  ops.push_back({{"size(input, dim=None)",
                  [](In x, std::optional<std::int64_t> dim) { return one_or_all(x.shape(), dim); }},
                 kMethod,
                 {"(x.size(), x.size(-1))"}});
  ops.push_back({{"stride(input, dim=None)",
                  [](In x, std::optional<std::int64_t> dim) { return one_or_all(x.strides(), dim); }},
                 kMethod,
                 {"(x.t().stride(), x.stride(0))"}});
  ops.push_back(
      {{"Size(sizes=())", [](const Dims& sizes) { return sizes; }}, kTorch, {"torch.Size([2, 3])"}});
  ops.push_back({{"ndim(input)", [](In x) { return x.dim(); }}, kProperty, {"x.ndim"}});
  ops.push_back({.function = {"dim(input)", [](In x) { return x.dim(); }},
                 .spellings = kMethod,
                 .examples = {"x.dim()"},
                 .aliases = {"ndimension"}});
  ops.push_back({.function = {"numel(input)", [](In x) { return x.numel(); }},
                 .spellings = kFunction,
                 .examples = {"x.numel()"},
                 .aliases = {"nelement"}});
  ops.push_back({{"dtype(input)", [](In x) { return x.dtype(); }}, kProperty, {"k.dtype == torch.int64"}});
  ops.push_back(
      {{"element_size(input)", [](In x) { return size_of(x.dtype()); }}, kMethod, {"k.element_size()"}});
  ops.push_back({{"is_floating_point(input)", [](In x) { return x.is_floating(); }},
                 kFunction,
                 {"(x.is_floating_point(), torch.is_floating_point(k))"}});
  ops.push_back({{"is_tensor(obj)", [](const Value& value) { return value.is_tensor(); }},
                 kTorch,
                 {"(torch.is_tensor(x), torch.is_tensor(1))"}});
  ops.push_back({{"result_type(tensor, other)",
                  [](const Operand& a, const Operand& b) {
                    return result_type({a, b});
                  }},
                 kTorch,
                 {"torch.result_type(k, 1.5) == torch.float32"}});
  ops.push_back({{"promote_types(type1, type2)", promote_types},
                 kTorch,
                 {"torch.promote_types(torch.float16, torch.bfloat16) == torch.float32"}});
  ops.push_back(
      {{"device(input)", [](In) { return "cuda"; }}, kProperty, {"torch.ones(2, device=x.device)"}});
  ops.push_back({{"is_cuda(input)", [](In) { return true; }}, kProperty, {"x.is_cuda"}});
}

}  // namespace culprit::engine::ops
