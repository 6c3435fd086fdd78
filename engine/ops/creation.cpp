#include "engine/ops/creation.h"

#include <cmath>

#include "base/input_error.h"
#include "base/interrupt.h"
#include "engine/ops/families.h"
#include "engine/ops/layout.h"
#include "engine/ops/map.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/launch.h"
#include "engine/values/containers.h"

namespace culprit::engine::ops {
namespace {

using Chosen = std::optional<DType>;
using Device = const Value&;

/// The numbers in nested lists, in row-major order.
class Nested {
 public:
  explicit Nested(const Value& data) { collect(data, 0); }

  Dims shape;
  std::vector<double> values;
  DType dtype = DType::Bool;

 private:
  void collect(const Value& data, int depth) {
    const bool is_array = data.is_tensor() && data.tensor()->is_ndarray && data.tensor().dim() > 0;
    if (data.object() == nullptr && !is_array) {
      if (depth < shape.size()) refuse("expected a sequence at dim {}, but got {}", depth, data.type_name());
      dtype = promote_types(dtype, result_type({data}));
      values.push_back(data.number());
      return;
    }
    const std::vector<Value> items = (is_array ? op("tolist")(data) : data).elements();
    if (depth == shape.size()) {
      if (!values.empty()) refuse("expected a number at dim {}, but got {}", depth, data.type_name());
      if (depth == kernels::kMaxRank) throw InputError("a tensor can have at most 8 axes");
      shape.push_back(std::ssize(items));
    }
    if (std::ssize(items) != shape[depth]) {
      refuse("expected sequence of length {} at dim {} (got {})", shape[depth], depth, items.size());
    }
    check_interrupt();
    for (const Value& item : items) collect(item, depth + 1);
  }
};

Tensor tensor(const Value& data, Chosen dtype, Device /*device*/, bool requires_grad) {
  return leaf(tensor_from(data, dtype), requires_grad);
}

Tensor as_tensor(const Value& data, Chosen dtype, Device /*device*/) {
  if (!data.is_tensor()) return tensor_from(data, dtype);
  const Tensor& values = data.tensor();
  return cast(values->is_ndarray ? values.detach() : values, dtype.value_or(values.dtype()));
}

/// The old constructors, such as `torch.FloatTensor`, which take either sizes or values.
Tensor sizes_or_values(const std::vector<Value>& arguments, DType dtype) {
  if (arguments.size() == 1 && arguments[0].is_tensor()) return as_tensor(arguments[0], dtype, {});
  if (arguments.size() == 1 && !arguments[0].is_integer() && arguments[0].type_name() != "torch.Size")
    return tensor_from(arguments[0], dtype);
  return zeros(arguments.empty() ? Dims{0} : to_dims(make_tuple(arguments)), dtype);
}

template <DType Type>
Tensor legacy(const std::vector<Value>& arguments) {
  return sizes_or_values(arguments, Type);
}

Tensor full(const Dims& shape, const Value& value, Chosen dtype, Device /*device*/, bool requires_grad) {
  const DType type = dtype ? *dtype : result_type({value});
  check_fits(value.number(), type);
  return leaf(Tensor::full(shape, value.number(), type), requires_grad);
}

Tensor filled_like(const Tensor& model, const Value& value, Chosen dtype, Device /*device*/,
                   bool requires_grad, const Value& format) {
  const Tensor result = empty_in_format(model, dtype.value_or(model.dtype()), format);
  check_fits(value.number(), result.dtype());
  fill_values(result, value.number());
  return leaf(result, requires_grad);
}

template <int Fill>
Tensor constant(const Dims& shape, Chosen dtype, Device device, bool requires_grad) {
  return full(shape, double{Fill}, dtype, device, requires_grad);
}

template <int Fill>
Tensor constant_like(const Tensor& model, Chosen dtype, Device device, bool requires_grad,
                     const Value& format) {
  return filled_like(model, Fill, dtype, device, requires_grad, format);
}

Tensor new_full(const Tensor& model, const Dims& shape, const Value& value, Chosen dtype, Device device,
                bool requires_grad) {
  return full(shape, value, dtype.value_or(model.dtype()), device, requires_grad);
}

template <int Fill>
Tensor new_constant(const Tensor& model, const Dims& shape, Chosen dtype, Device device, bool requires_grad) {
  return new_full(model, shape, Fill, dtype, device, requires_grad);
}

/// `empty` gives zeros, since a run must repeat exactly. Mostly they are replaced unread, so they can wait.
Tensor zeroed_lazily(const Tensor& result, bool requires_grad) {
  result.buffer().owes_zeros = true;
  return leaf(result, requires_grad);
}

Tensor empty(const Dims& shape, Chosen dtype, Device /*device*/, bool requires_grad) {
  return zeroed_lazily(Tensor::empty(shape, dtype.value_or(DType::Float32)), requires_grad);
}

Tensor empty_like(const Tensor& model, Chosen dtype, Device /*device*/, bool requires_grad,
                  const Value& format) {
  return zeroed_lazily(empty_in_format(model, dtype.value_or(model.dtype()), format), requires_grad);
}

Tensor new_empty(const Tensor& model, const Dims& shape, Chosen dtype, Device device, bool requires_grad) {
  return empty(shape, dtype.value_or(model.dtype()), device, requires_grad);
}

Tensor new_tensor(const Tensor& model, const Value& data, Chosen dtype, Device device, bool requires_grad) {
  return tensor(data, dtype.value_or(model.dtype()), device, requires_grad);
}

Tensor range(const Value& first, const Value& second, const Value& step, Chosen dtype, Device /*device*/,
             bool requires_grad) {
  const double start = first.is_none() || second.is_none() ? 0 : first.number(),
               end = (second.is_none() ? first : second).number();
  if (step.number() == 0) refuse("step must be nonzero");
  const double steps = (end - start) / step.number();
  if (!(std::abs(steps) < 0x1p62)) refuse("unsupported range: {} -> {}", start, end);
  if (steps < 0) refuse("upper bound and lower bound inconsistent with step sign");
  const DType natural =
      kernels::is_floating(result_type({first, second, step})) ? DType::Float32 : DType::Int64;
  return leaf(
      arange(static_cast<std::int64_t>(std::ceil(steps)), dtype.value_or(natural), start, step.number()),
      requires_grad);
}

Tensor linspace(double start, double end, std::int64_t count, Chosen dtype, Device /*device*/,
                bool requires_grad) {
  if (count < 0) refuse("number of steps must be non-negative");
  const double step = count > 1 ? (end - start) / static_cast<double>(count - 1) : 0;
  const Tensor result = arange(count, dtype.value_or(DType::Float32), start, step);
  if (count > 1) fill_values(select(result, 0, -1), end);  // Exactly, whatever the rounding of the steps.
  return leaf(result, requires_grad);
}

Tensor logspace(double start, double end, std::int64_t count, double base, Chosen dtype, Device device,
                bool requires_grad) {
  const Tensor exponents = linspace(start, end, count, DType::Float64, device, false);
  return leaf(map(MapOp::Pow, {base, exponents}, {.dtype = dtype.value_or(DType::Float32)}), requires_grad);
}

Tensor eye(std::int64_t rows, std::optional<std::int64_t> columns, Chosen dtype, Device /*device*/,
           bool requires_grad) {
  const Tensor result = zeros({rows, columns.value_or(rows)}, dtype.value_or(DType::Float32));
  fill_values(diagonal(result), 1);
  return leaf(result, requires_grad);
}

/// How many places of a matrix are on or below a diagonal that is at most one step outside it.
std::int64_t lower_triangle_size(std::int64_t rows, std::int64_t columns, std::int64_t offset) {
  const std::int64_t first = std::clamp<std::int64_t>(-offset, 0, rows);
  const std::int64_t first_full = std::clamp<std::int64_t>(columns - offset, 0, rows);
  return (first_full - first) * (first + first_full + 1 + 2 * offset) / 2 + (rows - first_full) * columns;
}

template <bool Lower>
Tensor triangle_indices(std::int64_t rows, std::int64_t columns, std::int64_t offset, Device /*device*/) {
  check_sizes({rows, columns});
  if (rows == 0 || columns == 0) return Tensor::empty({2, 0}, DType::Int64);
  offset = std::clamp(offset, -rows, columns);
  const std::int64_t count =
      Lower ? lower_triangle_size(rows, columns, offset) : lower_triangle_size(columns, rows, -offset);
  Tensor result = Tensor::empty({2, count}, DType::Int64);
  if (count == 0) return result;
  context().backend->upload_from(result.buffer().data(), result.buffer().bytes(), [&](std::byte* bytes) {
    auto* places = reinterpret_cast<std::int64_t*>(bytes);
    for (std::int64_t row = Lower ? std::max<std::int64_t>(-offset, 0) : 0, next = 0; next < count; ++row) {
      const std::int64_t end = Lower ? std::min(row + offset + 1, columns) : columns;
      for (std::int64_t column = Lower ? 0 : std::max<std::int64_t>(row + offset, 0); column < end;
           ++column) {
        places[next] = row;
        places[count + next++] = column;
      }
    }
  });
  return result;
}

}  // namespace

Tensor full_like(const Tensor& model, double value, std::optional<DType> dtype) {
  Tensor result = Tensor::empty_like(model, dtype);
  fill_values(result, value);
  return result;
}

Tensor scalar_tensor(const Value& value, DType dtype) {
  if (value.is_tensor() && value.tensor().dim() == 0) return cast(value.tensor(), dtype);
  check_fits(value.number(), dtype);
  return Tensor::full({}, value.number(), dtype);
}

Tensor tensor_from(const Value& data, std::optional<DType> dtype) {
  if (data.is_tensor()) return copy_of(data.tensor(), dtype);
  const Nested nested(data);
  return Tensor::from_values(nested.values, nested.shape,
                             dtype.value_or(nested.values.empty() ? DType::Float32 : nested.dtype));
}

Tensor leaf(Tensor tensor, bool requires_grad) {
  if (requires_grad && !tensor.is_floating()) {
    refuse("only Tensors of floating point dtype can require gradients");
  }
  tensor->leaf_requires_grad = requires_grad;
  return tensor;
}

Tensor arange(std::int64_t count, DType dtype, double start, double step) {
  Tensor result = Tensor::empty({count}, dtype);
  launch(kernels::Arange{write(result), start, step});
  return result;
}

void declare_creation(OpList& ops) {
  ops.push_back({{"tensor(data, *, dtype=None, device=None, requires_grad=False)", tensor},
                 kTorch,
                 {"torch.tensor([[1, 2], [3, 4.5]])", "torch.tensor(3, device='cuda')",
                  "torch.tensor([True, False])", "torch.tensor([c_0d, 1])", "torch.tensor([[], []])"}});
  ops.push_back({.function = {"as_tensor(data, *, dtype=None, device=None)", as_tensor},
                 .spellings = kTorch,
                 .examples = {"torch.as_tensor(x)", "torch.as_tensor((1, 2), dtype=torch.float32)"},
                 .aliases = {"from_numpy"}});
  const auto constructor = [&ops](Native function, std::string_view example) {
    ops.push_back({.function = std::move(function),
                   .spellings = kTorch,
                   .examples = {example},
                   .also_in = "torch.cuda"});
  };
  constructor({"FloatTensor(*args)", legacy<DType::Float32>},
              "(torch.FloatTensor([1, 2]), torch.Tensor(2, 3).fill_(1))");
  constructor({"DoubleTensor(*args)", legacy<DType::Float64>}, "torch.DoubleTensor([[1], [0]])");
  constructor({"HalfTensor(*args)", legacy<DType::Float16>}, "torch.HalfTensor([[1], [0]])");
  constructor({"LongTensor(*args)", legacy<DType::Int64>}, "torch.LongTensor([[1], [0]])");
  constructor({"IntTensor(*args)", legacy<DType::Int32>}, "torch.IntTensor([[1], [0]])");
  constructor({"ByteTensor(*args)", legacy<DType::UInt8>}, "torch.ByteTensor([[1], [0]])");
  constructor({"BoolTensor(*args)", legacy<DType::Bool>}, "torch.BoolTensor([[1], [0]])");

  ops.push_back({{"zeros(*size, dtype=None, device=None, requires_grad=False)", constant<0>},
                 kTorch,
                 {"torch.zeros(2, 3)", "torch.zeros(size=(), dtype=torch.bool)"}});
  ops.push_back({{"ones(*size, dtype=None, device=None, requires_grad=False)", constant<1>},
                 kTorch,
                 {"torch.ones(i.shape)"}});
  ops.push_back({{"empty(*size, dtype=None, device=None, requires_grad=False)", empty},
                 kTorch,
                 {"torch.empty(2, 3).fill_(1)"}});
  ops.push_back({{"full(size, fill_value, *, dtype=None, device=None, requires_grad=False)", full},
                 kTorch,
                 {"torch.full((2, 3), 7)", "torch.full([2], -float('inf'))"}});

  ops.push_back({{"zeros_like(input, *, dtype=None, device=None, requires_grad=False, memory_format=None)",
                  constant_like<0>},
                 kTorch,
                 {"torch.zeros_like(x.t())"}});
  ops.push_back({{"ones_like(input, *, dtype=None, device=None, requires_grad=False, memory_format=None)",
                  constant_like<1>},
                 kTorch,
                 {"torch.ones_like(x, dtype=torch.int64)"}});
  ops.push_back(
      {{"empty_like(input, *, dtype=None, device=None, requires_grad=False, memory_format=None)", empty_like},
       kTorch,
       {"torch.empty_like(k).fill_(1)"}});
  ops.push_back(
      {{"full_like(input, fill_value, *, dtype=None, device=None, requires_grad=False, memory_format=None)",
        filled_like},
       kTorch,
       {"torch.full_like(k, 2.5)"}});

  ops.push_back({{"new_zeros(input, *size, dtype=None, device=None, requires_grad=False)", new_constant<0>},
                 kMethod,
                 {"k.new_zeros(2, 3)"}});
  ops.push_back({{"new_ones(input, *size, dtype=None, device=None, requires_grad=False)", new_constant<1>},
                 kMethod,
                 {"x.new_ones((2,))"}});
  ops.push_back({{"new_empty(input, *size, dtype=None, device=None, requires_grad=False)", new_empty},
                 kMethod,
                 {"x.new_empty(2).fill_(1)"}});
  ops.push_back(
      {{"new_full(input, size, fill_value, *, dtype=None, device=None, requires_grad=False)", new_full},
       kMethod,
       {"x.new_full((2,), 3)"}});
  ops.push_back({{"new_tensor(input, data, *, dtype=None, device=None, requires_grad=False)", new_tensor},
                 kMethod,
                 {"x.new_tensor([1, 2])"}});
  ops.push_back(
      {{"new(input, *args)",
        [](const Tensor& x, const std::vector<Value>& given) { return sizes_or_values(given, x.dtype()); }},
       kMethod,
       {"x.new(2, 3).zero_()"}});

  ops.push_back(
      {{"arange(start=None, end=None, step=1, *, dtype=None, device=None, requires_grad=False)", range},
       kTorch,
       {"torch.arange(4)", "torch.arange(1, 0, -0.25)", "torch.arange(0, 7, 2, dtype=torch.float32)"}});
  ops.push_back({{"linspace(start, end, steps, *, dtype=None, device=None, requires_grad=False)", linspace},
                 kTorch,
                 {"torch.linspace(-1, 1, 5)"}});
  ops.push_back(
      {{"logspace(start, end, steps, base=10.0, *, dtype=None, device=None, requires_grad=False)", logspace},
       kTorch,
       {"torch.logspace(-1, 1, 3)"}});
  ops.push_back({{"eye(n, m=None, *, dtype=None, device=None, requires_grad=False)", eye},
                 kTorch,
                 {"torch.eye(2, 3)"}});
  ops.push_back({{"triu_indices(row, col, offset=0, *, device=None)", triangle_indices<false>},
                 kTorch,
                 {"torch.triu_indices(3, 3, 1)"}});
  ops.push_back({{"tril_indices(row, col, offset=0, *, device=None)", triangle_indices<true>},
                 kTorch,
                 {"torch.tril_indices(3, 2)"}});
}

}  // namespace culprit::engine::ops
