#include "kernels/cuda/cudnn/descriptors.h"

#include <limits>

namespace culprit::kernels::cuda {
namespace {

std::vector<int> to_ints(const Dims& values) { return {values.begin(), values.end()}; }

TensorDescriptor describe(DType dtype, const Dims& shape, const Dims& strides) {
  TensorDescriptor descriptor(cudnnCreateTensorDescriptor);
  check(cudnnSetTensorNdDescriptor(descriptor, cudnn_type(dtype), shape.size(), to_ints(shape).data(),
                                   to_ints(strides).data()));
  return descriptor;
}

}  // namespace

cudnnDataType_t cudnn_type(DType dtype) {
  switch (dtype) {
    case DType::Float16: return CUDNN_DATA_HALF;
    case DType::BFloat16: return CUDNN_DATA_BFLOAT16;
    case DType::Float32: return CUDNN_DATA_FLOAT;
    default: return CUDNN_DATA_DOUBLE;
  }
}

cudnnMathType_t math_type(DType dtype, bool tf32) {
  if (is_half(dtype)) return CUDNN_TENSOR_OP_MATH;
  return dtype == DType::Float32 && !tf32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
}

bool fits_cudnn(const Dims& shape) {
  return shape.product() > 0 && shape.product() <= std::numeric_limits<int>::max();
}

bool supported(cudnnStatus_t result, Caller where) {
  if (CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_NOT_SUPPORTED && !means_broken_cudnn(result))
    return false;
  check(result, where);
  return true;
}

std::vector<int> spatial_values(const Dims& values, int neutral) {
  std::vector<int> result = to_ints(values);
  if (result.size() == 1) result.insert(result.begin(), neutral);
  return result;
}

std::vector<int> image_shape(const Dims& shape) {
  std::vector<int> result = to_ints(shape);
  if (result.size() == 3) result.insert(result.begin() + 2, 1);
  return result;
}

TensorDescriptor describe_row_major(DType dtype, const Dims& shape) {
  return describe(dtype, shape, contiguous_strides(shape));
}

TensorDescriptor describe_image(DType dtype, const Dims& shape, cudnnTensorFormat_t format) {
  const std::vector<int> sizes = image_shape(shape);
  const Dims padded(sizes.begin(), sizes.end());
  return describe(dtype, padded,
                  format == CUDNN_TENSOR_NHWC ? channels_last_strides(padded) : contiguous_strides(padded));
}

}  // namespace culprit::kernels::cuda
