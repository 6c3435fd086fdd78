#include "kernels/cuda/cudnn/cudnn.h"
#include "kernels/cuda/cudnn/operands.h"
#include "kernels/cuda/scalar.h"

namespace culprit::kernels::cuda {
namespace {

/// The window as cuDNN can take it: fixed, and with no last one that ceil_mode lets hang over the edge.
std::optional<PoolWindow> regular_window(PoolWindow window, const Dims& original, const Dims& pooled) {
  if (window.adaptive) {
    window = {};
    for (int axis = 2; axis < original.size(); ++axis) {
      if (original[axis] % pooled[axis] != 0) return std::nullopt;
      window.size.push_back(original[axis] / pooled[axis]);
      window.padding.push_back(0);
    }
    window.stride = window.size;
  }
  for (int axis = 0; axis < window.size.size(); ++axis) {
    const std::int64_t room = original[axis + 2] + 2 * window.padding[axis] - window.size[axis];
    if (room < 0 || pooled[axis + 2] != room / window.stride[axis] + 1) return std::nullopt;
  }
  return window;
}

}  // namespace

Refusal Cudnn::attempt(const AvgPool& kernel) {
  const Dims& original = (kernel.backward ? kernel.out : kernel.in).shape;
  const Dims& pooled = (kernel.backward ? kernel.in : kernel.out).shape;
  if (!is_floating(kernel.in.dtype)) return "its values are integers";
  if (kernel.divisor != 0) return "it has a divisor_override";
  if (!fits_cudnn(original) || !fits_cudnn(pooled)) return kUncountable;
  const std::optional<PoolWindow> window = regular_window(kernel.window, original, pooled);
  if (!window) return "its windows are uneven, or overhang the edge";

  const DType dtype = std::max(kernel.in.dtype, DType::Float32);
  Operands operands(queue_.backend, dtype);
  const void* in = operands.input(with_last(kernel.in, 1)).data;
  void* out = operands.output(with_last(kernel.out, 1)).data;
  // The backward also takes the forward's output and input. An average ignores them, so stand-ins do.
  const void* unused = kernel.backward ? operands.scratch(original).data : nullptr;
  const auto work = [=, this, window = *window] {
    const Owned<cudnnPoolingDescriptor_t, cudnnDestroyPoolingDescriptor> pooling(
        cudnnCreatePoolingDescriptor);
    const std::vector<int> size = spatial_values(window.size, 1);
    check(cudnnSetPoolingNdDescriptor(pooling,
                                      kernel.count_padding ? CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING
                                                           : CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING,
                                      CUDNN_PROPAGATE_NAN, static_cast<int>(size.size()), size.data(),
                                      spatial_values(window.padding, 0).data(),
                                      spatial_values(window.stride, 1).data()));
    const TensorDescriptor in_layout = describe_image(dtype, kernel.in.shape);
    const TensorDescriptor out_layout = describe_image(dtype, kernel.out.shape);
    const Scalar one(1, dtype), zero(0, dtype);
    return supported(kernel.backward
                         ? cudnnPoolingBackward(handle_, pooling, one, in_layout, in, in_layout, in,
                                                out_layout, unused, zero, out_layout, out)
                         : cudnnPoolingForward(handle_, pooling, one, in_layout, in, zero, out_layout, out));
  };
  const Identity identity(Call::Pooling, kernel.backward, out, in, unused, dtype, original, window->size,
                          window->stride, window->padding, kernel.count_padding);
  if (!queue_.commands.call(identity, work)) return kDeclined;
  operands.finish();
  return {};
}

}  // namespace culprit::kernels::cuda
