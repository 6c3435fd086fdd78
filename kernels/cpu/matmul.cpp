#include "kernels/portable/matmul.h"

#include "kernels/cpu/device.h"
#include "kernels/cpu/gemm.h"

namespace culprit::kernels::cpu {
namespace {

/// The matrices in the last two axes of an array.
template <class T>
class Stack {
 public:
  explicit Stack(const Array& array) {
    if (!array) return;
    const int row = array.rank() - 2, column = row + 1;
    corners_ = narrowed(narrowed(array, row, 0, 1), column, 0, 1);
    matrix_ = {nullptr, array.shape[row], array.shape[column], array.strides[row], array.strides[column]};
  }

  Matrix<T> operator[](Index i) const {
    Matrix<T> matrix = matrix_;
    matrix.data = corners_.address<T>(i);
    return matrix;
  }

 private:
  portable::View corners_;
  Matrix<T> matrix_;
};

}  // namespace

void run(Device& device, const MatMul& kernel) {
  const Index k = kernel.a.shape.back(), count = kernel.out.numel();
  if (!is_floating(kernel.out.dtype) || k == 0 || count == 0) return portable::run(device, kernel);
  portable::with_float_type(kernel.out.dtype, [&]<class T>(T) {
    portable::Staging staging(device.backend());
    MatMul widened = kernel;
    for (Array* input : {&widened.a, &widened.b, &widened.addend}) {
      if (input->dtype != portable::kDType<T>) *input = staging.input(*input, portable::kDType<T>);
    }
    if (is_half(kernel.out.dtype)) widened.out = staging.output(kernel.out, portable::kDType<T>);
    const MatMul matmul = portable::normalized(widened);
    const Stack<T> out(matmul.out);
    const Stack<const T> a(matmul.a), b(matmul.b), addend(matmul.addend);
    const Matrix<T> scratch = device.thread_scratch().rows<T>(Gemm<T>{out[0], a[0], b[0]}.scratch_size());
    const auto multiply = [&](Index first, Index last) {
      for (Index i = first; i < last; ++i) {
        // Small matrices that lie far apart would each start with a wait for memory.
        Lookahead next(k / 2);
        if (i + 1 < last && k <= 64) next.add(out[i + 1]), next.add(b[i + 1]), next.add(a[i + 1]);
        Gemm<T>{out[i], a[i], b[i], addend[i], static_cast<T>(kernel.alpha), static_cast<T>(kernel.beta),
                &next}
            .run(scratch);
      }
    };
    // Threads take whole matrices if there are enough to go round, and otherwise share each.
    const Index matrices = extent(kernel.out.shape, 0, kernel.out.rank() - 2),
                cost = portable::ceil_div(k, 8);
    matrices >= threads_for(count, cost) ? parallel_for(matrices, count / matrices * cost, multiply)
                                         : multiply(0, matrices);
    staging.finish();
  });
}

}  // namespace culprit::kernels::cpu
