#include "engine/ops/map.h"

#include <array>

#include "engine/ops/shapes.h"
#include "engine/tensor/launch.h"

namespace culprit::engine::ops {
namespace {

constexpr std::size_t kMaxOperands = 3;

bool is_test(MapOp op) {
  return (op >= MapOp::Equal && op <= MapOp::LogicalXor) || (op >= MapOp::IsNan && op <= MapOp::IsFinite) ||
         op == MapOp::LogicalNot;
}

DType natural_dtype(MapOp op, std::initializer_list<Operand> operands) {
  if (is_test(op)) return DType::Bool;
  const DType dtype = result_type(operands);
  return op >= MapOp::Div ? floating(dtype) : dtype;
}

}  // namespace

Tensor map(MapOp op, std::initializer_list<Operand> operands, const MapOptions& options) {
  std::array<Tensor, kMaxOperands> tensors;
  std::size_t count = 0;
  Dims shape;
  for (const Operand& operand : operands) {
    if (const auto* tensor = operand.get_if<Tensor>()) {
      shape = count == 0 ? tensor->shape() : broadcast_shapes(shape, tensor->shape());
      tensors[count++] = *tensor;
    }
  }
  const DType dtype = options.dtype ? *options.dtype : natural_dtype(op, operands);
  Tensor out = Tensor::empty_like(shape, dtype, std::span(tensors).first(count));
  map_into(out, op, operands, options);
  return out;
}

void map_into(const Tensor& out, MapOp op, std::initializer_list<Operand> operands,
              const MapOptions& options) {
  kernels::Kernel kernel(std::in_place_type<kernels::Map>);  // Filled where it lies, since it is large.
  auto& fields = std::get<kernels::Map>(kernel);
  fields.op = op;
  fields.alpha = options.alpha;
  fields.beta = options.beta;
  const std::array slots{&fields.a, &fields.b, &fields.c};
  auto slot = slots.begin();
  for (const Operand& operand : operands) {
    if (const auto* tensor = operand.get_if<Tensor>()) {
      (*slot++)->array = read(*tensor);
    } else {
      (*slot++)->scalar = operand.number();
    }
  }
  fields.out = write(out);
  launch(kernel);
}

}  // namespace culprit::engine::ops
