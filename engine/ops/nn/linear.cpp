#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/matmul.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/reductions.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/tensor/launch.h"

namespace culprit::engine::ops {
namespace {

Tensor transposed(const Tensor& matrix) {
  return matrix.alias({matrix.size(1), matrix.size(0)}, {matrix.strides()[1], matrix.strides()[0]},
                      matrix.offset());
}

/// rows @ matrix + bias, as a contiguous tensor of `shape`.
Tensor product_as(const Dims& shape, const Tensor& rows, const Tensor& matrix, const Tensor& bias = {}) {
  Tensor result = Tensor::empty(shape, rows.dtype());
  const Tensor out = as_rows(result);
  launch(kernels::MatMul{.out = write(out), .a = read(rows), .b = read(matrix), .addend = read(bias)});
  return result;
}

void check_linear(const Tensor& rows, const Tensor& weight, const Tensor& bias) {
  for (const Tensor& parameter : {weight, bias}) {
    if (!parameter || parameter.dtype() == rows.dtype()) continue;
    refuse("mat1 and mat2 must have the same dtype, but got {} and {}", scalar_name(rows.dtype()),
           scalar_name(parameter.dtype()));
  }
  check_floating(rows, "addmm_cuda");
  if (rows.size(1) != weight.size(1)) {
    refuse_misfit("in_features", rows.size(1),
                  fmt::format("mat1 and mat2 shapes cannot be multiplied ({}x{} and {}x{})", rows.size(0),
                              rows.size(1), weight.size(1), weight.size(0)));
  }
  if (bias) check_expands_to(bias.shape(), {rows.size(0), weight.size(0)});
}

Tensor linear(const Tensor& input, const Tensor& weight, const OptionalTensor& optional_bias) {
  const Tensor bias = or_undefined(optional_bias);
  if (input.dim() == 0 || weight.dim() == 0 || weight.dim() > 2) {
    refuse("linear needs an input of at least 1D and a 1D or 2D weight, but they are {}D and {}D",
           input.dim(), weight.dim());
  }
  if (weight.dim() == 1) return squeeze(linear(input, unsqueeze(weight, 0), optional_bias), -1);
  if (bias && bias.dim() > 1) return linear(input, weight, {}) + bias;

  const Tensor rows = as_rows(input);
  check_linear(rows, weight, bias);
  Tensor result =
      product_as(with_size(input.shape(), input.dim() - 1, weight.size(0)), rows, transposed(weight), bias);
  if (Tape tape{input, weight, bias}) {
    // An input that had to be copied into rows is free to change, as in PyTorch.
    const Saved saved_input = tape.save_for(1, rows->storage == input->storage ? input : rows);
    tape.record(result, [saved_input, saved_weight = tape.save_for(0, weight)](Backward& back) {
      const Tensor grad = as_rows(back.grad());
      if (back.needs(0)) back.give(0, product_as(back.input_shape(0), grad, back[saved_weight]));
      if (back.needs(1)) back.give(1, matrix_product(transposed(grad), as_rows(back[saved_input])));
      if (back.needs(2)) back.give(2, sum(grad, {0}));
    });
  }
  return result;
}

Tensor bilinear(const Tensor& first, const Tensor& second, const Tensor& weight, const OptionalTensor& bias) {
  if (weight.dim() != 3 || first.dim() == 0 || first.dim() != second.dim() ||
      with_size(first.shape(), first.dim() - 1, second.size(-1)) != second.shape()) {
    refuse("bilinear(): got inputs of sizes {} and {} for a weight of size {}", first.shape(), second.shape(),
           weight.shape());
  }
  for (const auto& [number, input] : {std::pair(1, first), std::pair(2, second)}) {
    if (input.size(-1) == weight.size(number)) continue;
    refuse_misfit(fmt::format("in{}_features", number), input.size(-1),
                  fmt::format("bilinear(): input{} size does not match weight size: got {} but expected {}",
                              number, input.size(-1), weight.size(number)));
  }
  const Tensor pairs = flatten(unsqueeze(first, -1) * unsqueeze(second, -2), -2);
  return linear(pairs, flatten(weight, 1), bias);
}

}  // namespace

void declare_linear(OpList& ops) {
  ops.insert(ops.end(),
             {
                 {.function = {"linear(input, weight, bias=None)", linear},
                  .spellings = kFunctional,
                  .examples = {"F.linear(x, w_5x4, b_5)", "F.linear(x_2x3x4.transpose(0, 1), w_5x4)",
                               "F.linear(x_4, w_2x4, b_2)", "F.linear(x, w_4)"},
                  .saves = "input, weight",
                  .autocast = Autocast::Half},
                 {.function = {"bilinear(input1, input2, weight, bias=None)", bilinear},
                  .spellings = kFunctional,
                  .examples = {"F.bilinear(x, y_3x2, w_5x4x2, b_5)"},
                  .saves = "input1, input2, weight",
                  .autocast = Autocast::Widest},
             });
}

}  // namespace culprit::engine::ops
