#pragma once

#include <vector>

#include "kernels/array.h"
#include "kernels/cuda/check.h"

namespace culprit::kernels::cuda {

using TensorDescriptor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;
using DropoutDescriptor = Owned<cudnnDropoutDescriptor_t, cudnnDestroyDropoutDescriptor>;

cudnnDataType_t cudnn_type(DType dtype);

/// cuDNN rounds float32 to TF32 unless it is told not to.
cudnnMathType_t math_type(DType dtype, bool tf32);

/// Whether cuDNN can describe such an array: not empty, and counted in 32 bits.
bool fits_cudnn(const Dims& shape);

/// False if cuDNN says that it lacks the case. Any other failure throws.
bool supported(cudnnStatus_t result, Caller where = Caller());

/// One value for each spatial axis, of which cuDNN wants at least two. A single one is taken as the width.
std::vector<int> spatial_values(const Dims& values, int neutral);

/// An image's or a filter's shape, with at least two spatial axes.
std::vector<int> image_shape(const Dims& shape);

TensorDescriptor describe_row_major(DType dtype, const Dims& shape);
/// `shape` is [batch, channels, ...], and the memory is dense.
TensorDescriptor describe_image(DType dtype, const Dims& shape,
                                cudnnTensorFormat_t format = CUDNN_TENSOR_NHWC);

}  // namespace culprit::kernels::cuda
