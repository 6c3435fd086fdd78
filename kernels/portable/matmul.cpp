#include "kernels/portable/matmul.h"

namespace culprit::kernels::portable {

MatMul normalized(const MatMul& matmul) {
  MatMul result = matmul;
  for (Array* factor : {&result.a, &result.b}) {
    Dims shape = matmul.out.shape;
    std::copy(factor->shape.end() - 2, factor->shape.end(), shape.end() - 2);
    *factor = broadcast(*factor, shape);
  }
  // As in PyTorch, a beta of 0 ignores even a NaN.
  result.addend = matmul.addend && matmul.beta != 0 ? broadcast(matmul.addend, matmul.out.shape) : Array{};
  return result;
}

}  // namespace culprit::kernels::portable
