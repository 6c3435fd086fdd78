#include "tests/cuda/simulator/cudnn.h"

#include <cmath>

#include "kernels/layout.h"

using namespace culprit::kernels;
using namespace culprit::testing::simulator;

void culprit::testing::simulator::succeed(cudnnStatus_t result) {
  char reason[512] = {};
  if (result != CUDNN_STATUS_SUCCESS) cudnnGetLastErrorString(reason, sizeof reason);
  require(result == CUDNN_STATUS_SUCCESS, reason);
}

DType culprit::testing::simulator::dtype_of(cudnnDataType_t type) {
  require(type != CUDNN_DATA_BFLOAT16, "bfloat16 needs compute capability 8.0");
  return type == CUDNN_DATA_HALF    ? DType::Float16
         : type == CUDNN_DATA_FLOAT ? DType::Float32
                                    : DType::Float64;
}

Array culprit::testing::simulator::array_of(cudnnTensorDescriptor_t descriptor, const void* data) {
  require(reinterpret_cast<std::uintptr_t>(data) % 16 == 0, "a tensor is aligned");
  cudnnDataType_t type{};
  int rank = 0, shape[kMaxRank], strides[kMaxRank];
  succeed(cudnnGetTensorNdDescriptor(descriptor, kMaxRank, &type, &rank, shape, strides));
  return {const_cast<void*>(data), dtype_of(type), {shape, shape + rank}, {strides, strides + rank}};
}

void culprit::testing::simulator::require_shape(cudnnTensorDescriptor_t descriptor, const int* shape) {
  const Dims given = array_of(descriptor, nullptr).shape;
  require(given.size() >= 4 && std::equal(given.begin(), given.end(), shape), "an output has cuDNN's shape");
}

namespace {

constexpr std::string_view kFirstThatSuits = "the algorithm is the first that is plain, repeats and fits";

void require_plain_blend(const void* alpha, const void* beta, cudnnTensorDescriptor_t result) {
  const DType dtype = array_of(result, nullptr).dtype;
  require(scalar_at(alpha, dtype) == 1 && scalar_at(beta, dtype) == 0, "a result is overwritten");
}

Array filter_of(cudnnFilterDescriptor_t descriptor, const void* data) {
  cudnnDataType_t type{};
  cudnnTensorFormat_t format{};
  int rank = 0, sizes[kMaxRank];
  succeed(cudnnGetFilterNdDescriptor(descriptor, kMaxRank, &type, &format, &rank, sizes));
  const Dims shape(sizes, sizes + rank);
  return {const_cast<void*>(data), dtype_of(type), shape,
          format == CUDNN_TENSOR_NHWC ? channels_last_strides(shape) : contiguous_strides(shape)};
}

ConvGeometry geometry_of(cudnnConvolutionDescriptor_t descriptor) {
  int axes = 0, groups = 0, padding[3], stride[3], dilation[3];
  cudnnConvolutionMode_t mode{};
  cudnnDataType_t arithmetic{};
  succeed(
      cudnnGetConvolutionNdDescriptor(descriptor, 3, &axes, padding, stride, dilation, &mode, &arithmetic));
  succeed(cudnnGetConvolutionGroupCount(descriptor, &groups));
  require(mode == CUDNN_CROSS_CORRELATION && arithmetic != CUDNN_DATA_HALF, "a convolution is PyTorch's");
  return {{stride, stride + axes}, {padding, padding + axes}, {dilation, dilation + axes}, groups};
}

cudnnStatus_t convolve(const Kernel& kernel, size_t workspace) {
  require(workspace >= kWorkspace, "the workspace is as large as was asked for");
  compute(kernel);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t pool(cudnnPoolingDescriptor_t descriptor, cudnnTensorDescriptor_t original,
                   cudnnTensorDescriptor_t pooled, AvgPool kernel) {
  cudnnPoolingMode_t mode{};
  cudnnNanPropagation_t nans{};
  int axes = 0, size[3], padding[3], stride[3], shape[kMaxRank];
  succeed(cudnnGetPoolingNdDescriptor(descriptor, 3, &mode, &nans, &axes, size, padding, stride));
  succeed(cudnnGetPoolingNdForwardOutputDim(descriptor, original, axes + 2, shape));
  require_shape(pooled, shape);
  require(nans == CUDNN_PROPAGATE_NAN, "pooling passes NaN on");
  kernel.window = {{size, size + axes}, {stride, stride + axes}, {padding, padding + axes}};
  kernel.count_padding = mode == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING;
  compute(kernel);
  return CUDNN_STATUS_SUCCESS;
}

Array vector_of(cudnnTensorDescriptor_t descriptor, const void* data) {
  const Array array = array_of(descriptor, data);
  return contiguous_array(data, array.dtype, {array.numel()});
}

}  // namespace

cudnnStatus_t cudnnCreate(cudnnHandle_t* /*handle*/) { return CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t /*handle*/, cudaStream_t /*stream*/) {
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t, const void* alpha, cudnnTensorDescriptor_t x_layout,
                                      const void* x, cudnnFilterDescriptor_t w_layout, const void* w,
                                      cudnnConvolutionDescriptor_t convolution,
                                      cudnnConvolutionFwdAlgo_t algorithm, void*, size_t workspace,
                                      const void* beta, cudnnTensorDescriptor_t y_layout, void* y) {
  require_plain_blend(alpha, beta, y_layout);
  const Array in = array_of(x_layout, x), out = array_of(y_layout, y);
  const bool is_precomputed =
      algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM && in.dtype == DType::Float16;
  require(is_precomputed || algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, kFirstThatSuits);
  const cudnnStatus_t result =
      convolve(Conv{out, in, filter_of(w_layout, w), {}, geometry_of(convolution)}, workspace);
  // As cuDNN 9.19 does on an H100, it writes 0 for -inf.
  if (is_precomputed && in.shape[1] <= 16) compute(Map{MapOp::NanToNum, out, out, NAN, {}, HUGE_VAL, 0});
  return result;
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t, const void* alpha, cudnnFilterDescriptor_t w_layout,
                                           const void* w, cudnnTensorDescriptor_t dy_layout, const void* dy,
                                           cudnnConvolutionDescriptor_t convolution,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void*, size_t workspace,
                                           const void* beta, cudnnTensorDescriptor_t dx_layout, void* dx) {
  require_plain_blend(alpha, beta, dx_layout);
  require(algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, kFirstThatSuits);
  return convolve(ConvBackwardData{array_of(dx_layout, dx),
                                   array_of(dy_layout, dy),
                                   filter_of(w_layout, w),
                                   {},
                                   geometry_of(convolution)},
                  workspace);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t, const void* alpha,
                                             cudnnTensorDescriptor_t x_layout, const void* x,
                                             cudnnTensorDescriptor_t dy_layout, const void* dy,
                                             cudnnConvolutionDescriptor_t convolution,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm, void*,
                                             size_t workspace, const void* beta,
                                             cudnnFilterDescriptor_t dw_layout, void* dw) {
  require_plain_blend(alpha, beta, x_layout);
  require(algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, kFirstThatSuits);
  return convolve(ConvBackwardWeights{filter_of(dw_layout, dw),
                                      {},
                                      array_of(dy_layout, dy),
                                      array_of(x_layout, x),
                                      geometry_of(convolution)},
                  workspace);
}

cudnnStatus_t cudnnPoolingForward(cudnnHandle_t, cudnnPoolingDescriptor_t pooling, const void* alpha,
                                  cudnnTensorDescriptor_t x_layout, const void* x, const void* beta,
                                  cudnnTensorDescriptor_t y_layout, void* y) {
  require_plain_blend(alpha, beta, y_layout);
  return pool(pooling, x_layout, y_layout, {array_of(y_layout, y), array_of(x_layout, x)});
}

cudnnStatus_t cudnnPoolingBackward(cudnnHandle_t, cudnnPoolingDescriptor_t pooling, const void* alpha,
                                   cudnnTensorDescriptor_t y_layout, const void*,
                                   cudnnTensorDescriptor_t dy_layout, const void* dy,
                                   cudnnTensorDescriptor_t x_layout, const void*, const void* beta,
                                   cudnnTensorDescriptor_t dx_layout, void* dx) {
  require_plain_blend(alpha, beta, dx_layout);
  return pool(pooling, x_layout, y_layout,
              {.out = array_of(dx_layout, dx), .in = array_of(dy_layout, dy), .backward = true});
}

cudnnStatus_t cudnnBatchNormalizationForwardTraining(cudnnHandle_t, cudnnBatchNormMode_t, const void* alpha,
                                                     const void* beta, cudnnTensorDescriptor_t x_layout,
                                                     const void* x, cudnnTensorDescriptor_t y_layout, void* y,
                                                     cudnnTensorDescriptor_t per_channel, const void* scale,
                                                     const void* bias, double momentum, void* running_mean,
                                                     void* running_var, double eps, void* mean,
                                                     void* inverse_std) {
  require_plain_blend(alpha, beta, y_layout);
  require(scale != nullptr && bias != nullptr, "batch norm is affine");
  const auto vector = [&](const void* data) { return vector_of(per_channel, data); };
  compute(BatchNorm{array_of(y_layout, y), vector(mean), vector(inverse_std), array_of(x_layout, x),
                    vector(scale), vector(bias), vector(running_mean), vector(running_var), momentum, eps});
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBatchNormalizationBackward(cudnnHandle_t, cudnnBatchNormMode_t, const void* alpha,
                                              const void* beta, const void* parameter_alpha,
                                              const void* parameter_beta, cudnnTensorDescriptor_t x_layout,
                                              const void* x, cudnnTensorDescriptor_t dy_layout,
                                              const void* dy, cudnnTensorDescriptor_t dx_layout, void* dx,
                                              cudnnTensorDescriptor_t per_channel, const void* scale,
                                              void* grad_scale, void* grad_bias, double, const void* mean,
                                              const void* inverse_std) {
  require_plain_blend(alpha, beta, dx_layout);
  require_plain_blend(parameter_alpha, parameter_beta, per_channel);
  require(dx != nullptr && scale != nullptr && grad_scale != nullptr && grad_bias != nullptr,
          "batch norm gives all gradients");
  const auto vector = [&](const void* data) { return vector_of(per_channel, data); };
  compute(BatchNormBackward{array_of(dx_layout, dx), vector(grad_scale), vector(grad_bias),
                            array_of(dy_layout, dy), array_of(x_layout, x), vector(scale), vector(mean),
                            vector(inverse_std)});
  return CUDNN_STATUS_SUCCESS;
}
