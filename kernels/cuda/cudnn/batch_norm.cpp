// Training only. In eval mode cuDNN saves no statistics and has no backward.
#include "kernels/cuda/cudnn/cudnn.h"
#include "kernels/cuda/cudnn/operands.h"
#include "kernels/cuda/scalar.h"

namespace culprit::kernels::cuda {
namespace {

constexpr auto kMode = CUDNN_BATCHNORM_SPATIAL;

Refusal why_unsuited(const auto& kernel) {
  constexpr std::int64_t kMostSamples = 65535;  // As many as PyTorch trusts cuDNN with.
  const Dims& shape = kernel.in.shape;
  if (!kernel.training) return "it is in eval mode";
  if (!fits_cudnn(shape)) return kUncountable;
  if (extent(shape, 2, shape.size()) == 1) return "it has one value for each sample and channel";
  if (shape[0] > kMostSamples) return "it has more than 65,535 samples";
  return kernel.eps < CUDNN_BN_MIN_EPSILON ? "its eps is too small for cuDNN" : Refusal();
}

struct Layouts {
  explicit Layouts(const Array& in)
      : dtype(std::max(in.dtype, DType::Float32)),
        channels{in.shape[1]},
        image(describe_image(dtype, {in.shape[0], in.shape[1], extent(in.shape, 2, in.rank())})) {
    check(cudnnDeriveBNTensorDescriptor(per_channel, image, kMode));
  }

  DType dtype;
  Dims channels;
  TensorDescriptor image;
  TensorDescriptor per_channel{cudnnCreateTensorDescriptor};
};

}  // namespace

Refusal Cudnn::attempt(const BatchNorm& kernel) {
  if (const Refusal refusal = why_unsuited(kernel); !refusal.empty()) return refusal;
  if (!kernel.running_mean != !kernel.running_var) return "it has only one running statistic";
  const Layouts layouts(kernel.in);
  Operands operands(queue_.backend, layouts.dtype);
  const Array in = operands.input(with_last(kernel.in, 1));
  const Array weight = operands.input_or(kernel.weight, layouts.channels, 1);
  const Array bias = operands.input_or(kernel.bias, layouts.channels, 0);
  const Array running_mean = operands.input_output(kernel.running_mean);
  const Array running_var = operands.input_output(kernel.running_var);
  const Array out = operands.output(with_last(kernel.out, 1));
  const Array mean = operands.output_or_scratch(kernel.mean, layouts.channels);
  const Array inverse_std = operands.output_or_scratch(kernel.inverse_std, layouts.channels);
  if (!supported(cudnnBatchNormalizationForwardTraining(
          handle_, kMode, Scalar(1, layouts.dtype), Scalar(0, layouts.dtype), layouts.image, in.data,
          layouts.image, out.data, layouts.per_channel, weight.data, bias.data, kernel.momentum,
          running_mean.data, running_var.data, kernel.eps, mean.data, inverse_std.data))) {
    return kDeclined;
  }
  operands.finish();
  return {};
}

Refusal Cudnn::attempt(const BatchNormBackward& kernel) {
  if (const Refusal refusal = why_unsuited(kernel); !refusal.empty()) return refusal;
  const Layouts layouts(kernel.in);
  Operands operands(queue_.backend, layouts.dtype);
  const Array in = operands.input(with_last(kernel.in, 1));
  const Array grad_out = operands.input(with_last(kernel.grad_out, 1));
  const Array weight = operands.input_or(kernel.weight, layouts.channels, 1);
  const Array mean = operands.input(kernel.mean);
  const Array inverse_std = operands.input(kernel.inverse_std);
  const Array grad_in = operands.output_or_scratch(with_last(kernel.grad_in, 1), in.shape);
  const Array grad_weight = operands.output_or_scratch(kernel.grad_weight, layouts.channels);
  const Array grad_bias = operands.output_or_scratch(kernel.grad_bias, layouts.channels);
  const Scalar one(1, layouts.dtype), zero(0, layouts.dtype);
  if (!supported(cudnnBatchNormalizationBackward(handle_, kMode, one, zero, one, zero, layouts.image, in.data,
                                                 layouts.image, grad_out.data, layouts.image, grad_in.data,
                                                 layouts.per_channel, weight.data, grad_weight.data,
                                                 grad_bias.data, kernel.eps, mean.data, inverse_std.data))) {
    return kDeclined;
  }
  operands.finish();
  return {};
}

}  // namespace culprit::kernels::cuda
