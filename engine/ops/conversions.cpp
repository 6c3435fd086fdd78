// Copies and casts. The command line picks the device, so a move between devices changes nothing.
#include "engine/ops/dtypes.h"
#include "engine/ops/families.h"
#include "engine/ops/layout.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/values/containers.h"

namespace culprit::engine::ops {
namespace {

/// The strides that a format asks for; none if it keeps those that there are.
std::optional<Dims> format_strides(const Dims& shape, const Value& format) {
  if (format.is_none()) return std::nullopt;
  const std::string& name = from_value<std::string>(format);
  if (name == "torch.preserve_format") return std::nullopt;
  if (name == "torch.contiguous_format") return kernels::contiguous_strides(shape);
  if (!name.starts_with("torch.channels_last")) wrong_type("torch.memory_format", format);
  if (const int rank = name.ends_with("3d") ? 5 : 4; shape.size() != rank) {
    refuse("required rank {} tensor to use {} format", rank, name);
  }
  return kernels::channels_last_strides(shape);
}

bool has_format(const Tensor& input, const Value& format) {
  const Dims strides = format_strides(input.shape(), format).value_or(input.strides());
  for (int axis = 0; axis < input.dim(); ++axis) {
    if (input.size(axis) != 1 && input.strides()[axis] != strides[axis]) return input.numel() == 0;
  }
  return true;
}

Tensor converted(const Tensor& input, DType dtype, const Value& format) {
  return copied_into(empty_in_format(input, dtype, format), input);
}

Tensor to(const Tensor& input, const std::vector<Value>& targets, std::optional<DType> dtype,
          const Value& /*device*/, bool /*non_blocking*/, bool copy, const Value& format) {
  for (const Value& target : targets) {
    if (target.is_tensor()) dtype = target.tensor().dtype();
    if (const auto* named = target.get_if<DType>()) dtype = *named;
    if (target.object() != nullptr) wrong_type("a device, a dtype or a Tensor", target);
  }
  const DType wanted = dtype.value_or(input.dtype());
  return !copy && wanted == input.dtype() && has_format(input, format) ? input
                                                                       : converted(input, wanted, format);
}

/// `x.type(torch.float32)`, `x.type(torch.FloatTensor)` or `x.type("torch.cuda.FloatTensor")`.
Value type(const Tensor& input, const Value& wanted, bool /*non_blocking*/) {
  if (wanted.is_none()) return fmt::format("torch.cuda.{}Tensor", scalar_name(input.dtype()));
  if (const auto* dtype = wanted.get_if<DType>()) return cast(input, *dtype);
  const auto* constructor = wanted.object<OpFunction>();
  const std::string& path =
      constructor != nullptr ? constructor->op.name.text() : from_value<std::string>(wanted);
  for (int number = 0; number <= static_cast<int>(DType::Float64); ++number) {
    const auto dtype = static_cast<DType>(number);
    if (path.substr(path.rfind('.') + 1) == fmt::format("{}Tensor", scalar_name(dtype)))
      return cast(input, dtype);
  }
  refuse("invalid type: '{}'", path);
}

template <DType Type>
Tensor cast_to(const Tensor& input) {
  return cast(input, Type);
}

/// Calls `visit` with the number as Python has it for this dtype.
template <class Visit>
decltype(auto) with_number(double value, DType dtype, Visit visit) {
  if (dtype == DType::Bool) return visit(value != 0);
  if (kernels::is_floating(dtype)) return visit(value);
  return visit(value >= 0x1p63 ? INT64_MAX : static_cast<std::int64_t>(value));
}

Value as_number(double value, DType dtype) {
  return with_number(value, dtype, [](Value number) { return number; });
}

Value nested_lists(const Tensor& input, int axis, const double*& next) {
  const bool is_guess = !input.buffer().known;
  const DType dtype = input.dtype();
  const std::int64_t length = input.size(axis);
  std::vector<Value> items;
  items.reserve(length);
  for (std::int64_t i = 0; i < length; ++i) {
    if (axis + 1 < input.dim()) {
      items.push_back(nested_lists(input, axis + 1, next));
    } else {  // Made in place, since moving a Value costs more than making one.
      with_number(*next++, dtype, [&](auto number) { items.emplace_back(number).is_guess = is_guess; });
    }
  }
  return make_list(std::move(items));
}

Value tolist(const Tensor& input) {
  check_length(static_cast<double>(input.numel()));
  const std::vector<double> values = input.values();
  const double* next = values.data();
  const Value list = nested_lists(with_an_axis(input), 0, next);
  return input.dim() == 0 ? list.elements()[0] : list;
}

/// The language has no arrays, so the tensor stands in for one. Like an array, it has no version to bump.
Tensor numpy(const Tensor& input, bool force) {
  if (input.requires_grad() && context().modes.grad && !force) {
    OpError error("Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead.");
    error.hint = "write .detach().numpy()";
    throw error;
  }
  Tensor array = op("data")(input).tensor();
  array->is_ndarray = true;
  return array;
}

}  // namespace

Tensor empty_in_format(const Tensor& model, DType dtype, const Value& format) {
  const std::optional<Dims> strides = format_strides(model.shape(), format);
  return strides ? Tensor::empty(model.shape(), dtype).alias(model.shape(), *strides, 0)
                 : Tensor::empty_like(model, dtype);
}

void declare_conversions(OpList& ops) {
  ops.push_back(
      {{"to(input, *args, dtype=None, device=None, non_blocking=False, copy=False, memory_format=None)", to},
       kMethod,
       {"x.to('cuda')", "k.to(torch.float32)", "k.to(x)", "x.to(device, copy=True)",
        "x_2x3x2x2.to(memory_format=torch.channels_last)"}});
  ops.push_back({{"type(input, dtype=None, non_blocking=False)", type},
                 kMethod,
                 {"k.type(torch.float32)", "x.type(torch.LongTensor)", "m.type('torch.FloatTensor')"}});
  ops.push_back(
      {{"type_as(input, other)", [](const Tensor& x, const Tensor& other) { return cast(x, other.dtype()); }},
       kMethod,
       {"k.type_as(x)"}});
  ops.push_back({{"float(input)", cast_to<DType::Float32>}, kMethod, {"k.float()", "c.float()"}});
  ops.push_back({{"double(input)", cast_to<DType::Float64>}, kMethod, {"x.double()"}});
  ops.push_back({{"half(input)", cast_to<DType::Float16>}, kMethod, {"c.half()"}});
  ops.push_back({{"bfloat16(input)", cast_to<DType::BFloat16>}, kMethod, {"c.bfloat16()"}});
  ops.push_back({{"long(input)", cast_to<DType::Int64>}, kMethod, {"x.long()"}});
  ops.push_back({{"int(input)", cast_to<DType::Int32>}, kMethod, {"x.int()"}});
  ops.push_back({{"byte(input)", cast_to<DType::UInt8>}, kMethod, {"i.byte()"}});
  ops.push_back({{"bool(input)", cast_to<DType::Bool>}, kMethod, {"i.bool()", "c.bool()"}});
  ops.push_back({{"cuda(input, device=None, non_blocking=False)",
                  [](const Tensor& x, const Value&, bool) { return x; }},
                 kMethod,
                 {"x.cuda()"}});
  ops.push_back({.function = {"cpu(input)", [](const Tensor& x) { return x; }},
                 .spellings = kMethod,
                 .examples = {"x.cpu()"},
                 .aliases = {"pin_memory"}});
  ops.push_back(
      {{"clone(input, *, memory_format=None)",
        [](const Tensor& x, const Value& format) { return converted(x, x.dtype(), format); }},
       kFunction,
       {"x.t().clone()", "x[:, ::2].clone()", "x.t().clone(memory_format=torch.contiguous_format)"}});
  ops.push_back({{"contiguous(input, memory_format='torch.contiguous_format')",
                  [](const Tensor& x, const Value& format) {
                    return has_format(x, format) ? x : converted(x, x.dtype(), format);
                  }},
                 kMethod,
                 {"x.contiguous()", "x.t().contiguous()"}});
  ops.push_back({{"is_contiguous(input, memory_format='torch.contiguous_format')", has_format},
                 kMethod,
                 {"(x.is_contiguous(), x.t().is_contiguous(), x_1x4.t().is_contiguous())"}});
  ops.push_back({{"item(input)", [](const Tensor& x) { return as_number(x.item(), x.dtype()); }},
                 kMethod,
                 {"(c_1x1.item(), k_0d.item())"}});
  ops.push_back({{"tolist(input)", tolist}, kMethod, {"k.t().tolist()"}});
  ops.push_back({{"numpy(input, *, force=False)", numpy}, kMethod, {"torch.from_numpy(k.cpu().numpy())"}});
}

}  // namespace culprit::engine::ops
