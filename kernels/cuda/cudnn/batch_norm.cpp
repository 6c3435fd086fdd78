// Training on channels-first images only. In eval mode cuDNN saves no statistics and has no backward.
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
  if (shape[0] > kMostSamples) return "it has more than 65,535 samples";
  return kernel.eps < CUDNN_BN_MIN_EPSILON ? "its eps is too small for cuDNN" : Refusal();
}

struct Layouts {
  explicit Layouts(const Array& in)
      : image(describe_image(in.dtype, {in.shape[0], in.shape[1], extent(in.shape, 2, in.rank())},
                             CUDNN_TENSOR_NCHW)) {
    check(cudnnDeriveBNTensorDescriptor(per_channel, image, kMode));
  }

  TensorDescriptor image;
  TensorDescriptor per_channel{cudnnCreateTensorDescriptor};
};

}  // namespace

bool Cudnn::is_channels_first(const Array& image) {
  return is_contiguous(image) && !is_contiguous(with_last(image, 1));
}

Refusal Cudnn::attempt(const BatchNorm& kernel) {
  if (const Refusal refusal = why_unsuited(kernel); !refusal.empty()) return refusal;
  if (!kernel.running_mean != !kernel.running_var) return "it has only one running statistic";
  const Dims channels{kernel.in.shape[1]};
  Operands operands(queue_.backend, std::max(kernel.in.dtype, DType::Float32));
  const Array in = operands.input(kernel.in);
  const Array weight = operands.input_or(kernel.weight, channels, 1);
  const Array bias = operands.input_or(kernel.bias, channels, 0);
  const Array running_mean = operands.input_output(kernel.running_mean);
  const Array running_var = operands.input_output(kernel.running_var);
  const Array out = operands.output(kernel.out);
  const Array mean = operands.output_or_scratch(kernel.mean, channels);
  const Array inverse_std = operands.output_or_scratch(kernel.inverse_std, channels);
  const auto work = [=, this, momentum = kernel.momentum, eps = kernel.eps] {
    const Layouts layouts(in);
    return supported(cudnnBatchNormalizationForwardTraining(
        handle_, kMode, Scalar(1, in.dtype), Scalar(0, in.dtype), layouts.image, in.data, layouts.image,
        out.data, layouts.per_channel, weight.data, bias.data, momentum, running_mean.data, running_var.data,
        eps, mean.data, inverse_std.data));
  };
  const Identity identity(Call::BatchNorm, in, out.data, weight.data, bias.data, running_mean.data,
                          running_var.data, mean.data, inverse_std.data, kernel.momentum, kernel.eps);
  if (!queue_.commands.call(identity, work)) return kDeclined;
  operands.finish();
  return {};
}

Refusal Cudnn::attempt(const BatchNormBackward& kernel) {
  if (const Refusal refusal = why_unsuited(kernel); !refusal.empty()) return refusal;
  const Dims channels{kernel.in.shape[1]};
  Operands operands(queue_.backend, std::max(kernel.in.dtype, DType::Float32));
  const Array in = operands.input(kernel.in);
  const Array grad_out = operands.input(kernel.grad_out);
  const Array weight = operands.input_or(kernel.weight, channels, 1);
  const Array mean = operands.input(kernel.mean);
  const Array inverse_std = operands.input(kernel.inverse_std);
  const Array grad_in = operands.output_or_scratch(kernel.grad_in, in.shape);
  const Array grad_weight = operands.output_or_scratch(kernel.grad_weight, channels);
  const Array grad_bias = operands.output_or_scratch(kernel.grad_bias, channels);
  const auto work = [=, this, eps = kernel.eps] {
    const Layouts layouts(in);
    const Scalar one(1, in.dtype), zero(0, in.dtype);
    return supported(cudnnBatchNormalizationBackward(
        handle_, kMode, one, zero, one, zero, layouts.image, in.data, layouts.image, grad_out.data,
        layouts.image, grad_in.data, layouts.per_channel, weight.data, grad_weight.data, grad_bias.data, eps,
        mean.data, inverse_std.data));
  };
  const Identity identity(Call::BatchNormBackward, in, grad_out.data, grad_in.data, weight.data,
                          grad_weight.data, grad_bias.data, mean.data, inverse_std.data, kernel.eps);
  if (!queue_.commands.call(identity, work)) return kDeclined;
  operands.finish();
  return {};
}

}  // namespace culprit::kernels::cuda
