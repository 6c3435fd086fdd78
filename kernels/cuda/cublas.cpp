#include "kernels/cuda/cublas.h"

#include <array>

#include "kernels/cuda/cublas_lt.h"
#include "kernels/cuda/scalar.h"
#include "kernels/portable/matmul.h"

namespace culprit::kernels::cuda {
namespace {

using portable::Index;

bool is_usable(const Array& array, DType dtype) {
  return array.dtype == dtype && (row_pitch(array) || row_pitch(transposed(array)));
}

/// The result, the factors and the addend of a product, which share their leading axes.
struct Product {
  std::array<Array, 4> arrays;

  int leading_axes() const { return arrays[0].rank() - 2; }
  Index size(int axis) const { return arrays[0].shape[axis]; }

  /// Joins neighbouring leading axes wherever all the arrays allow it, and leaves at least one.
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
    if (leading_axes() == 1) {
      visit(*this);
      return;
    }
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

/// Whether cuBLASLt can read the addend where it lies.
bool is_addable(const Product& product, double beta) {
  const Array &out = product.arrays[0], &addend = product.arrays[3];
  if (product.leading_axes() > 1 || addend.dtype != out.dtype || out.dtype == DType::Float64) return false;
  if (std::min({out.shape[1], out.shape[2], product.arrays[1].shape[2]}) == 1) return false;
  const bool is_bias = out.shape[0] == 1 && addend.strides[1] == 0 && addend.strides[2] == 1 && beta == 1;
  return is_bias || row_pitch(addend);
}

}  // namespace

std::optional<Index> row_pitch(const Array& array) {
  const int last = array.rank() - 1;
  const Index rows = array.shape[last - 1], columns = array.shape[last];
  if (columns > 1 && array.strides[last] != 1) return std::nullopt;
  if (rows == 1) return columns;
  if (array.strides[last - 1] < columns) return std::nullopt;
  return array.strides[last - 1];
}

cudaDataType cublas_type(DType dtype) {
  switch (dtype) {
    case DType::Float16: return CUDA_R_16F;
    case DType::BFloat16: return CUDA_R_16BF;
    case DType::Float32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

Cublas::Cublas(const Queue& queue) : queue_(queue) {
  check(cublasSetStream(handle_, queue.commands.stream()));
  // Or within a graph cuBLAS would allocate its own.
  check(cublasSetWorkspace(handle_, workspace_, kCublasWorkspace));
  // Sums of half products stay in float32, as on the CPU.
  check(cublasSetMathMode(handle_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
}

bool Cublas::run(const MatMul& kernel) {
  if (!is_floating(kernel.out.dtype) || kernel.out.numel() == 0 || kernel.a.numel() == 0) return false;
  const DType dtype = queue_.library_dtype(kernel.a.dtype),
              out_dtype = queue_.library_dtype(kernel.out.dtype);
  portable::Staging staging(queue_.backend);

  // Staged before broadcasting, so that a shared factor is copied once.
  MatMul staged = kernel;
  if (!is_usable(kernel.a, dtype)) staged.a = staging.input(kernel.a, dtype);
  if (!is_usable(kernel.b, dtype)) staged.b = staging.input(kernel.b, dtype);
  if (!is_usable(kernel.out, out_dtype)) staged.out = staging.output(kernel.out, out_dtype);
  const auto [out, a, b, addend, alpha, beta] = portable::normalized(staged);

  const cublasComputeType_t arithmetic = dtype == DType::Float64 ? CUBLAS_COMPUTE_64F
                                         : dtype == DType::Float32 && queue_.tf32
                                             ? CUBLAS_COMPUTE_32F_FAST_TF32
                                             : CUBLAS_COMPUTE_32F;
  const auto product_with = [out = out, a = a, b = b](const Array& added) {
    Product product = row_pitch(out)
                          ? Product{{out, a, b, added}}
                          : Product{{transposed(out), transposed(b), transposed(a), transposed(added)}};
    product.join_leading_axes();
    return product;
  };
  const double kept = addend ? kernel.beta : 0;
  const auto run_batch = [&](const Product& batch) {
    const auto& arrays = batch.arrays;
    return multiply({arrays[0], arrays[1], arrays[2], arrays[3], kernel.alpha, kept, arithmetic});
  };

  bool is_done = false;
  if (addend && !(addend.data == out.data && same_strides(addend, out))) {
    const Product whole = product_with(addend);
    is_done = is_addable(whole, kept) && run_batch(whole);
    if (!is_done) queue_.backend.launch(Copy{out, addend});
  }
  if (!is_done) product_with(out).for_each_batch(run_batch);
  staging.finish();
  return true;
}

bool Cublas::multiply(const Gemm& gemm) {
  const Identity identity(Call::Product, gemm.out, gemm.a, gemm.b, gemm.addend, gemm.alpha, gemm.beta);
  return queue_.commands.call(identity, [this, gemm] {
    const auto& [out, a, b, addend, alpha, beta, arithmetic] = gemm;
    if (addend.data != out.data) return multiply_and_add(handle_, queue_.commands.stream(), workspace_, gemm);
    const auto pitch = [](const Array& factor) {
      return row_pitch(factor) ? *row_pitch(factor) : *row_pitch(transposed(factor));
    };
    const cudaDataType type = cublas_type(a.dtype);
    check(cublasGemmStridedBatchedEx_64(handle_, operation_on(b), operation_on(a), out.shape[2], out.shape[1],
                                        a.shape[2], Scalar(alpha, out.dtype),                          //
                                        b.data, type, pitch(b), b.strides[0],                          //
                                        a.data, type, pitch(a), a.strides[0],                          //
                                        Scalar(beta, out.dtype),                                       //
                                        out.data, cublas_type(out.dtype), pitch(out), out.strides[0],  //
                                        out.shape[0], arithmetic, CUBLAS_GEMM_DEFAULT));
    return true;
  });
}

}  // namespace culprit::kernels::cuda
