#include "kernels/portable/matmul.h"

#include <dnnl.h>

#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {
namespace {

struct Layout {
  char transposed;
  Index pitch;
};

std::optional<Layout> blas_layout(const Array& array) {
  const int row = array.rank() - 2, column = row + 1;
  const Index rows = array.shape[row], columns = array.shape[column];
  const Index down = rows == 1 ? columns : array.strides[row],
              across = columns == 1 ? rows : array.strides[column];
  if ((columns == 1 || across == 1) && down >= columns) return Layout{'N', down};
  if ((rows == 1 || down == 1) && across >= rows) return Layout{'T', across};
  return std::nullopt;
}

}  // namespace

void run(Device& device, const MatMul& kernel) {
  const Index k = kernel.a.shape.back();
  if (kernel.out.numel() == 0) return;
  if (!is_floating(kernel.out.dtype) || kernel.out.dtype == DType::Float64 || k == 0)
    return portable::run(device, kernel);
  portable::Staging staging(device.backend());
  MatMul staged = kernel;
  for (Array* factor : {&staged.a, &staged.b}) {
    if (factor->dtype != DType::Float32 || !blas_layout(*factor))
      *factor = staging.input(*factor, DType::Float32);
  }
  staged.out = staging.output(kernel.out, DType::Float32);
  staged = portable::normalized(staged);
  if (staged.addend && staged.addend.data != staged.out.data) run(device, Copy{staged.out, staged.addend});
  const int rank = kernel.out.rank();
  const Index m = kernel.out.shape[rank - 2], n = kernel.out.shape[rank - 1];
  const auto corners = [&](const Array& array) {
    return portable::View(narrowed(narrowed(array, rank - 1, 0, 1), rank - 2, 0, 1));
  };
  const portable::View a = corners(staged.a), b = corners(staged.b), out = corners(staged.out);
  const Layout left = *blas_layout(staged.a), right = *blas_layout(staged.b);
  parallel_for(kernel.out.numel() / (m * n), m * n * k / 8, [&](Index first, Index last) {
    for (Index i = first; i < last; ++i) {
      dnnl_sgemm(left.transposed, right.transposed, m, n, k, kernel.alpha, a.address<float>(i), left.pitch,
                 b.address<float>(i), right.pitch, staged.addend ? kernel.beta : 0, out.address<float>(i), n);
    }
  });
  staging.finish();
}

}  // namespace culprit::kernels::cpu
