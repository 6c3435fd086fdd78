#include "kernels/cuda/cublas.h"

#include <array>

#include "kernels/cuda/scalar.h"
#include "kernels/portable/matmul.h"

namespace culprit::kernels::cuda {
namespace {

using portable::Index;

/// The distance between the rows of a matrix, if they are dense and do not overlap.
std::optional<Index> row_pitch(const Array& array) {
  const int last = array.rank() - 1;
  const Index rows = array.shape[last - 1], columns = array.shape[last];
  if (columns > 1 && array.strides[last] != 1) return std::nullopt;
  if (rows == 1) return columns;
  if (array.strides[last - 1] < columns) return std::nullopt;
  return array.strides[last - 1];
}

bool is_usable(const Array& array, DType dtype) {
  return array.dtype == dtype && (row_pitch(array) || row_pitch(transposed(array)));
}

cudaDataType type_of(DType dtype) {
  switch (dtype) {
    case DType::Float16: return CUDA_R_16F;
    case DType::BFloat16: return CUDA_R_16BF;
    case DType::Float32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

/// The three arrays of a product, which share their leading axes.
struct Product {
  std::array<Array, 3> arrays;

  int leading_axes() const { return arrays[0].rank() - 2; }
  Index size(int axis) const { return arrays[0].shape[axis]; }

  /// Joins neighbouring leading axes wherever all three arrays allow it, and leaves at least one.
  void join_leading_axes() {
    for (Array& array : arrays) {
      if (array.rank() == 2) array = broadcast(array, {1, array.shape[0], array.shape[1]});
    }
    for (int axis = leading_axes() - 1; axis > 0; --axis) {
      const bool joins =
          size(axis) == 1 || size(axis - 1) == 1 || std::ranges::all_of(arrays, [&](const Array& array) {
            return array.strides[axis - 1] == array.strides[axis] * array.shape[axis];
          });
      if (!joins) continue;
      for (Array& array : arrays) {
        array.strides.erase(array.shape[axis] == 1 ? axis : axis - 1);
        array.shape[axis - 1] *= array.shape[axis];
        array.shape.erase(axis);
      }
    }
  }

  /// cuBLAS takes one axis of matrices. That is the longest, and `visit` is called along the others.
  template <class Visit>
  void for_each_batch(const Visit& visit) const {
    if (leading_axes() == 1) return visit(arrays[0], arrays[1], arrays[2]);
    const int axis = size(0) <= size(1) ? 0 : 1;
    for (Index i = 0; i < size(axis); ++i) {
      Product part = *this;
      for (Array& array : part.arrays) {
        array = narrowed(array, axis, i, 1);
        array.shape.erase(axis);
        array.strides.erase(axis);
      }
      part.for_each_batch(visit);
    }
  }
};

}  // namespace

Cublas::Cublas(const Queue& queue) : queue_(queue) {
  check(cublasSetStream(handle_, queue.stream));
  // Sums of half products stay in float32, as on the CPU.
  check(cublasSetMathMode(handle_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
}

bool Cublas::run(const MatMul& kernel) {
  if (!is_floating(kernel.out.dtype) || kernel.out.numel() == 0 || kernel.a.numel() == 0) return false;
  const DType dtype = queue_.library_dtype(kernel.out.dtype);
  portable::Staging staging(queue_.backend);

  // Staged before broadcasting, so that a shared factor is copied once.
  MatMul staged = kernel;
  if (!is_usable(kernel.a, dtype)) staged.a = staging.input(kernel.a, dtype);
  if (!is_usable(kernel.b, dtype)) staged.b = staging.input(kernel.b, dtype);
  if (!is_usable(kernel.out, dtype)) staged.out = staging.output(kernel.out, dtype);
  const auto [out, a, b, addend, alpha, beta] = portable::normalized(staged);

  const bool accumulates = addend.data == out.data && same_strides(addend, out);
  if (addend && !accumulates) queue_.backend.launch(Copy{out, addend});

  Product product =
      row_pitch(out) ? Product{{out, a, b}} : Product{{transposed(out), transposed(b), transposed(a)}};
  product.join_leading_axes();
  const double kept = addend ? kernel.beta : 0;
  product.for_each_batch([&](const Array& result, const Array& left, const Array& right) {
    multiply(result, left, right, kernel.alpha, kept);
  });
  staging.finish();
  return true;
}

void Cublas::multiply(const Array& out, const Array& a, const Array& b, double alpha, double beta) {
  const auto operation = [](const Array& factor) { return row_pitch(factor) ? CUBLAS_OP_N : CUBLAS_OP_T; };
  const auto pitch = [](const Array& factor) {
    return row_pitch(factor) ? *row_pitch(factor) : *row_pitch(transposed(factor));
  };
  const cudaDataType type = type_of(out.dtype);
  const cublasComputeType_t arithmetic = out.dtype == DType::Float64 ? CUBLAS_COMPUTE_64F
                                         : out.dtype == DType::Float32 && queue_.tf32
                                             ? CUBLAS_COMPUTE_32F_FAST_TF32
                                             : CUBLAS_COMPUTE_32F;
  // cuBLAS reads matrices by column, so it sees each of ours transposed, and is asked for b' a' = out'.
  check(cublasGemmStridedBatchedEx_64(handle_, operation(b), operation(a), out.shape[2], out.shape[1],
                                      a.shape[2], Scalar(alpha, out.dtype),        //
                                      b.data, type, pitch(b), b.strides[0],        //
                                      a.data, type, pitch(a), a.strides[0],        //
                                      Scalar(beta, out.dtype),                     //
                                      out.data, type, pitch(out), out.strides[0],  //
                                      out.shape[0], arithmetic, CUBLAS_GEMM_DEFAULT));
}

}  // namespace culprit::kernels::cuda
