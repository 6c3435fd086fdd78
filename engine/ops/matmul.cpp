#include "engine/ops/matmul.h"

#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/families.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/launch.h"

namespace culprit::engine::ops {
namespace {

Dims batch_of(const Tensor& matrices) { return sizes_between(matrices.shape(), 0, matrices.dim() - 2); }

Tensor flipped(const Tensor& matrices) {
  Dims shape = matrices.shape(), strides = matrices.strides();
  std::swap(shape.back(), shape[shape.size() - 2]);
  std::swap(strides.back(), strides[strides.size() - 2]);
  return matrices.alias(shape, strides, matrices.offset());
}

bool is_column_major(const Tensor& matrices) {
  return matrices.strides()[matrices.dim() - 2] == 1 && matrices.strides().back() > 1;
}

/// a @ b, stored like the operand whose gradient it is, so that a transposed weight's needs no copy.
Tensor gradient_product(const Tensor& a, const Tensor& b, double alpha, bool column_major) {
  return column_major ? flipped(matrix_product(flipped(b), flipped(a), alpha)) : matrix_product(a, b, alpha);
}

void check_dtypes(const Tensor& a, const Tensor& b, const Tensor& addend) {
  if (a.dtype() != b.dtype()) {
    refuse("mat1 and mat2 must have the same dtype, but got {} and {}", scalar_name(a.dtype()),
           scalar_name(b.dtype()));
  }
  if (addend && addend.dtype() != b.dtype()) {
    refuse("self and mat2 must have the same dtype, but got {} and {}", scalar_name(addend.dtype()),
           scalar_name(b.dtype()));
  }
  check_floating(a, "addmm_cuda");
}

/// Differentiable, for operands whose shapes fit.
Tensor product(const Tensor& a, const Tensor& b, const Tensor& addend = {}, double beta = 1,
               double alpha = 1) {
  check_dtypes(a, b, addend);
  if (addend) check_expands_to(addend.shape(), with_size(a.shape(), a.dim() - 1, b.size(-1)));
  Tensor result = matrix_product(a, b, alpha, beta == 0 ? Tensor() : addend, beta);
  if (Tape tape{a, b, addend}) {
    const Saved left = tape.save_for(1, a), right = tape.save_for(0, b);
    const bool a_by_columns = is_column_major(a), b_by_columns = is_column_major(b);
    tape.record(result, [=](Backward& back) {
      const Tensor& grad = back.grad();
      if (back.needs(0)) back.give(0, gradient_product(grad, flipped(back[right]), alpha, a_by_columns));
      if (back.needs(1)) back.give(1, gradient_product(flipped(back[left]), grad, alpha, b_by_columns));
      if (back.needs(2)) back.give(2, beta == 1 ? grad : grad * beta);
    });
  }
  return result;
}

void check_batches(const Dims& batch, const Tensor& a, std::int64_t other_batch, const Tensor& b) {
  if (batch.product() == other_batch && a.size(-1) == b.size(-2)) return;
  refuse("Expected size for first two dimensions of batch2 tensor to be: [{}, {}] but got: [{}, {}].",
         batch.product(), a.size(-1), other_batch, b.size(-2));
}

Tensor baddbmm(const Tensor& addend, const Tensor& a, const Tensor& b, double beta, double alpha) {
  if (a.dim() != 3 || b.dim() != 3) refuse("batch{} must be a 3D tensor", a.dim() != 3 ? 1 : 2);
  check_batches({a.size(0)}, a, b.size(0), b);
  return product(a, b, addend, beta, alpha);
}

Tensor addmv(const Tensor& addend, const Tensor& matrix, const Tensor& vector, double beta, double alpha) {
  if (matrix.dim() != 2 || vector.dim() != 1) {
    refuse("vector + matrix @ vector expected, got 1, {}, {}", matrix.dim(), vector.dim());
  }
  if (matrix.size(1) != vector.size(0)) {
    refuse("size mismatch, got input ({0}), mat ({0}x{1}), vec ({2})", matrix.size(0), matrix.size(1),
           vector.size(0));
  }
  return reshape_result(product(unsqueeze(vector, 0), transpose(matrix, 0, 1), addend, beta, alpha),
                        {matrix.size(0)});
}

Tensor dot(const Tensor& a, const Tensor& b) {
  if (a.dim() != 1 || b.dim() != 1)
    refuse("1D tensors expected, but got {}D and {}D tensors", a.dim(), b.dim());
  if (a.numel() != b.numel()) {
    refuse(
        "inconsistent tensor size, expected tensor [{0}] and src [{1}] to have the same number of elements, "
        "but "
        "got {0} and {1} elements respectively",
        a.numel(), b.numel());
  }
  return reshape_result(product(unsqueeze(a, 0), unsqueeze(b, 1)), {});
}

/// A stack of matrices times one matrix or vector, as a single product of all its rows.
Tensor folded_product(const Tensor& stack, const Tensor& other) {
  Dims shape = sizes_between(stack.shape(), 0, stack.dim() - 1);
  const Tensor rows = matmul(reshape(stack, {shape.product(), stack.size(-1)}), other);
  if (other.dim() == 2) shape.push_back(other.size(1));
  return reshape_result(rows, shape);
}

/// PyTorch copies an operand whose leading axes do not merge into one, so that a later write to it is
/// harmless. The kernel needs no copy, so one is made only to be saved.
Tensor as_saved(const Tensor& operand, const Dims& batch, const Tensor& other) {
  if (!context().modes.grad || !other.requires_grad()) return operand;
  const Dims matrix{operand.size(-2), operand.size(-1)};
  const bool merges =
      is_viewable(operand.broadcast_to(joined(batch, matrix)), joined({batch.product()}, matrix));
  if (merges) return operand;
  return is_column_major(operand) ? transpose(packed_copy(transpose(operand, -1, -2)), -1, -2)
                                  : packed_copy(operand);
}

Tensor batched_product(const Tensor& a, const Tensor& b) {
  const Tensor left = a.dim() == 1 ? unsqueeze(a, 0) : a, right = b.dim() == 1 ? unsqueeze(b, 1) : b;
  Dims shape = broadcast_shapes(batch_of(left), batch_of(right));
  check_batches(shape, left, shape.product(), right);
  Tensor result = product(as_saved(left, shape, right), as_saved(right, shape, left));
  if (a.dim() > 1) shape.push_back(a.size(-2));
  if (b.dim() > 1) shape.push_back(b.size(-1));
  return shape == result.shape() ? result : reshape_result(result, shape);
}

}  // namespace

Tensor matrix_product(const Tensor& a, const Tensor& b, double alpha, const Tensor& addend, double beta) {
  Tensor out =
      Tensor::empty(joined(broadcast_shapes(batch_of(a), batch_of(b)), {a.size(-2), b.size(-1)}), a.dtype());
  launch(kernels::MatMul{
      .out = write(out), .a = read(a), .b = read(b), .addend = read(addend), .alpha = alpha, .beta = beta});
  return out;
}

Tensor addmm(const Tensor& addend, const Tensor& a, const Tensor& b, double beta, double alpha) {
  if (a.dim() != 2 || b.dim() != 2) {
    refuse("mat{} must be a matrix, got {}-D tensor", a.dim() != 2 ? 1 : 2, a.dim() != 2 ? a.dim() : b.dim());
  }
  if (a.size(1) != b.size(0)) {
    refuse("mat1 and mat2 shapes cannot be multiplied ({}x{} and {}x{})", a.size(0), a.size(1), b.size(0),
           b.size(1));
  }
  return product(a, b, addend, beta, alpha);
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  if (a.dim() == 0 || b.dim() == 0) {
    refuse("both arguments to matmul need to be at least 1D, but they are {}D and {}D", a.dim(), b.dim());
  }
  if (a.dim() == 2 && b.dim() == 2) return addmm({}, a, b);
  if (a.dim() == 1 && b.dim() == 1) return dot(a, b);
  if (a.dim() == 2 && b.dim() == 1) return addmv({}, a, b, 1, 1);
  if (a.dim() == 1 && b.dim() == 2) return reshape_result(addmm({}, unsqueeze(a, 0), b), {b.size(1)});
  // Folding spares the small operand a gradient for each matrix of the stack, which is worth a copy.
  if (b.dim() <= 2) {
    const Dims rows{sizes_between(a.shape(), 0, a.dim() - 1).product(), a.size(-1)};
    if (b.requires_grad() || is_viewable(a, rows)) return folded_product(a, b);
  } else if (a.dim() <= 2 && a.requires_grad()) {
    const Tensor stack = transpose(b, -1, -2);
    if (a.dim() == 1) return folded_product(stack, a);
    return packed_copy(transpose(folded_product(stack, transpose(a, 0, 1)), -1, -2));
  }
  return batched_product(a, b);
}

void declare_matmul(OpList& ops) {
  const auto declare = [&ops](Native function, std::vector<std::string_view> examples,
                              Autocast autocast = Autocast::Half) {
    ops.push_back({std::move(function), kFunction, std::move(examples),
                   "each factor, for the other's gradient", autocast});
  };
  declare({"matmul(input, other)", matmul},
          {"x @ y_4x2", "x.t() @ y", "x @ y.t()", "x_4 @ y_4", "x @ y_4", "x_3 @ y", "x_2x3x4 @ y_4x2",
           "x_2x3x4.transpose(0, 1) @ y_4", "x @ y_2x4x2", "x_4 @ y_2x4x2", "x_2x1x3x4 @ y_3x4x2",
           "x_2x3x2x4.transpose(1, 2) @ y_2x3x2x4.permute(0, 2, 3, 1)"});
  declare({"mm(input, mat2)", [](const Tensor& a, const Tensor& b) { return addmm({}, a, b); }},
          {"x.mm(y_4x2)"});
  declare({"bmm(input, mat2)", [](const Tensor& a, const Tensor& b) { return baddbmm({}, a, b, 1, 1); }},
          {"torch.bmm(x_2x3x4, y_2x2x4.transpose(1, 2))"});
  declare({"mv(input, vec)", [](const Tensor& a, const Tensor& b) { return addmv({}, a, b, 1, 1); }},
          {"x.mv(y_4)"});
  declare({"dot(input, tensor)", dot}, {"x_4.dot(y_4)"}, Autocast::Widest);
  declare({"addmm(input, mat1, mat2, ..., beta=1, alpha=1)", addmm},
          {"torch.addmm(b_2, x, y_4x2, beta=0.5, alpha=2)"});
  ops.back().spellings |= kInPlace;
  declare({"addmv(input, mat, vec, *, beta=1, alpha=1)", addmv}, {"torch.addmv(b_3, x, y_4, alpha=2)"});
  declare({"baddbmm(input, batch1, batch2, *, beta=1, alpha=1)", baddbmm},
          {"torch.baddbmm(b_3x2, x_2x3x4, y_2x4x2, alpha=0.5)"});
}

}  // namespace culprit::engine::ops
