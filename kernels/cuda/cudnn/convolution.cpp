#include "kernels/portable/convolution.h"

#include "kernels/cuda/cudnn/algorithms.h"
#include "kernels/cuda/cudnn/cudnn.h"
#include "kernels/cuda/cudnn/operands.h"
#include "kernels/cuda/scalar.h"
#include "kernels/gpu.h"

namespace culprit::kernels::cuda {
namespace {

constexpr Refusal kIndescribable = "cuDNN cannot describe its dtype, size or padding";

/// cuDNN pads both ends alike. This is the input's shape once the zeros that only its far ends need are part
/// of it, or nothing if no such shape gives this output.
std::optional<Dims> extended_shape(Dims in, const Dims& out, const Dims& weight,
                                   const ConvGeometry& geometry) {
  for (int axis = 2; axis < in.size(); ++axis) {
    const std::int64_t stride = geometry.stride[axis - 2], padding = geometry.padding[axis - 2];
    const std::int64_t reach = geometry.dilation[axis - 2] * (weight[axis] - 1) + 1;
    const std::int64_t needed = (out[axis] - 1) * stride + reach - 2 * padding;
    if (padding < 0 || in[axis] >= needed + stride) return std::nullopt;
    in[axis] = std::max(in[axis], needed);
  }
  return in;
}

template <class Algorithm>
Refusal why_none(const Choice<Algorithm>& choice) {
  return choice.over_limit ? "cuDNN wants more than an eighth of the GPU's memory as workspace" : kDeclined;
}

}  // namespace

struct ConvPlan : ConvDescriptors {
  ConvPlan(DType type, cudnnTensorFormat_t format, bool tf32, const Dims& in_shape, const Dims& out_shape,
           const Dims& weight_shape, const ConvGeometry& geometry)
      : ConvDescriptors{describe_image(type, in_shape, format), describe_image(type, out_shape, format)},
        dtype(type),
        channels_last(format == CUDNN_TENSOR_NHWC),
        extended(in_shape),
        out_count(out_shape.product()),
        weight_count(weight_shape.product()) {
    if (channels_last) std::rotate(extended.begin() + 1, extended.begin() + 2, extended.end());
    const std::vector<int> sizes = image_shape(weight_shape);
    const int rank = static_cast<int>(sizes.size());
    check(cudnnSetFilterNdDescriptor(weight, cudnn_type(type), format, rank, sizes.data()));
    check(cudnnSetConvolutionNdDescriptor(
        convolution, rank - 2, spatial_values(geometry.padding, 0).data(),
        spatial_values(geometry.stride, 1).data(), spatial_values(geometry.dilation, 1).data(),
        CUDNN_CROSS_CORRELATION, cudnn_type(std::max(type, DType::Float32))));
    check(cudnnSetConvolutionGroupCount(convolution, static_cast<int>(geometry.groups)));
    check(cudnnSetConvolutionMathType(convolution, math_type(type, tf32)));
  }

  /// An image or a filter with its axes in the order of cuDNN's memory.
  Array arranged(const Array& array) const { return channels_last ? with_last(array, 1) : array; }

  void add_bias(Backend& backend, const Array& arranged_image, const Array& bias) const {
    const Array by_pixel = channels_last ? arranged_image : with_last(arranged_image, 1);
    if (bias) backend.launch(Map{MapOp::Add, by_pixel, by_pixel, bias});
  }

  DType dtype;
  bool channels_last;
  Dims extended;  ///< The input's shape for cuDNN, arranged.
  std::int64_t out_count, weight_count;
  // Each is chosen on first use.
  std::optional<Choice<cudnnConvolutionFwdAlgo_t>> forward;
  std::optional<Choice<cudnnConvolutionBwdDataAlgo_t>> backward_data;
  std::optional<Choice<cudnnConvolutionBwdFilterAlgo_t>> backward_weights;
};

std::shared_ptr<ConvPlan> Cudnn::plan_for(const Array& in, const Array& out, const Array& weight,
                                          const ConvGeometry& geometry, cudnnTensorFormat_t format) {
  Plans<ConvPlan>::Key key = {static_cast<std::int64_t>(out.dtype), format, geometry.groups};
  for (const Dims& part :
       {in.shape, out.shape, weight.shape, geometry.stride, geometry.padding, geometry.dilation}) {
    key.insert(key.end(), part.begin(), part.end());
  }
  return convolutions_.find(key, [&]() -> std::shared_ptr<ConvPlan> {
    const std::optional<Dims> extended = extended_shape(in.shape, out.shape, weight.shape, geometry);
    if (!is_floating(out.dtype) || !extended) return nullptr;
    if (!fits_cudnn(*extended) || !fits_cudnn(out.shape) || !fits_cudnn(weight.shape)) return nullptr;
    return std::make_shared<ConvPlan>(queue_.library_dtype(out.dtype), format, queue_.tf32, *extended,
                                      out.shape, weight.shape, geometry);
  });
}

void Cudnn::require_convolutions() {
  const Array image = contiguous_array(nullptr, DType::Float32, {2, 8, 8, 8});
  const Array weight = contiguous_array(nullptr, DType::Float32, {8, 8, 3, 3});
  const std::shared_ptr<ConvPlan> plan =
      plan_for(image, image, weight, {{1, 1}, {1, 1}, {1, 1}}, CUDNN_TENSOR_NCHW);
  if (choose_forward(handle_, *plan, queue_.workspace_limit, [](auto...) { return true; }).algorithm) return;
  throw GpuUnavailable("cuDNN does not work here: it declines even a 3x3 convolution in float32");
}

bool Cudnn::convolve(const std::shared_ptr<ConvPlan>& plan, cudnnConvolutionFwdAlgo_t algorithm,
                     const Array& out, const Array& in, const Array& weight, std::size_t bytes) {
  void* space = workspace(bytes);
  const Identity identity(Call::Conv, plan.get(), algorithm, out.data, in.data, weight.data, space);
  return queue_.commands.call(identity, [=, this] {
    return supported(cudnnConvolutionForward(handle_, Scalar(1, plan->dtype), plan->in, in.data, plan->weight,
                                             weight.data, plan->convolution, algorithm, space, bytes,
                                             Scalar(0, plan->dtype), plan->out, out.data));
  });
}

/// Some of cuDNN's float16 kernels for few channels write 0 in its place, which would hide an overflow. Only
/// a trial tells which kernel lies behind an algorithm.
bool Cudnn::keeps_infinities(const std::shared_ptr<ConvPlan>& plan, cudnnConvolutionFwdAlgo_t algorithm,
                             std::size_t bytes) {
  constexpr double kLowest = -portable::kInfinity<double>;
  Operands operands(queue_.backend, plan->dtype);
  const Array out = operands.scratch({plan->out_count}), least = operands.scratch({1});
  if (!convolve(plan, algorithm, out, operands.filled(plan->extended, kLowest),
                operands.filled({plan->weight_count}, 1), bytes))
    return false;
  queue_.backend.launch(Reduce{ReduceOp::Min, least, out});
  double stored = 0;
  queue_.backend.download(&stored, least.data, size_of(plan->dtype));
  return load_element(&stored, plan->dtype, 0) == kLowest;
}

Refusal Cudnn::attempt(const Conv& kernel, cudnnTensorFormat_t format) {
  const std::shared_ptr<ConvPlan> plan =
      plan_for(kernel.in, kernel.out, kernel.weight, kernel.geometry, format);
  if (plan == nullptr) return kIndescribable;
  if (!plan->forward) {
    plan->forward =
        choose_forward(handle_, *plan, queue_.workspace_limit, [&](auto algorithm, std::size_t bytes) {
          return plan->dtype != DType::Float16 || keeps_infinities(plan, algorithm, bytes);
        });
  }
  const auto choice = *plan->forward;
  if (!choice.algorithm) return why_none(choice);

  Operands operands(queue_.backend, plan->dtype);
  const Array in = operands.input(plan->arranged(kernel.in), plan->extended);
  const Array weight = operands.input(plan->arranged(kernel.weight));
  const Array out = operands.output(plan->arranged(kernel.out));
  if (!convolve(plan, *choice.algorithm, out, in, weight, choice.workspace)) return kDeclined;
  plan->add_bias(queue_.backend, out, kernel.bias);
  operands.finish();
  return {};
}

Refusal Cudnn::attempt(const ConvBackwardData& kernel, cudnnTensorFormat_t format) {
  const std::shared_ptr<ConvPlan> plan =
      plan_for(kernel.grad_in, kernel.grad_out, kernel.weight, kernel.geometry, format);
  if (plan == nullptr) return kIndescribable;
  if (!plan->backward_data)
    plan->backward_data = choose_backward_data(handle_, *plan, queue_.workspace_limit);
  const auto choice = *plan->backward_data;
  if (!choice.algorithm) return why_none(choice);

  Operands operands(queue_.backend, plan->dtype);
  const Array weight = operands.input(plan->arranged(kernel.weight));
  const Array grad_out = operands.input(plan->arranged(kernel.grad_out));
  const Array grad_in = operands.output(plan->arranged(kernel.grad_in), plan->extended);
  void* space = workspace(choice.workspace);
  const auto work = [=, this] {
    return supported(cudnnConvolutionBackwardData(handle_, Scalar(1, plan->dtype), plan->weight, weight.data,
                                                  plan->out, grad_out.data, plan->convolution,
                                                  *choice.algorithm, space, choice.workspace,
                                                  Scalar(0, plan->dtype), plan->in, grad_in.data));
  };
  const Identity identity(Call::ConvBackwardData, plan.get(), grad_in.data, grad_out.data, weight.data,
                          space);
  if (!queue_.commands.call(identity, work)) return kDeclined;
  plan->add_bias(queue_.backend, grad_in, kernel.bias);
  operands.finish();
  return {};
}

Refusal Cudnn::attempt(const ConvBackwardWeights& kernel, cudnnTensorFormat_t format) {
  const std::shared_ptr<ConvPlan> plan =
      plan_for(kernel.in, kernel.grad_out, kernel.grad_weight, kernel.geometry, format);
  if (plan == nullptr) return kIndescribable;
  if (!plan->backward_weights)
    plan->backward_weights = choose_backward_weights(handle_, *plan, queue_.workspace_limit);
  const auto choice = *plan->backward_weights;
  if (!choice.algorithm) return why_none(choice);

  Operands operands(queue_.backend, plan->dtype);
  const Array in = operands.input(plan->arranged(kernel.in), plan->extended);
  const Array grad_out = operands.input(plan->arranged(kernel.grad_out));
  const Array grad_weight = operands.output(plan->arranged(kernel.grad_weight));
  void* space = workspace(choice.workspace);
  const auto work = [=, this] {
    return supported(cudnnConvolutionBackwardFilter(
        handle_, Scalar(1, plan->dtype), plan->in, in.data, plan->out, grad_out.data, plan->convolution,
        *choice.algorithm, space, choice.workspace, Scalar(0, plan->dtype), plan->weight, grad_weight.data));
  };
  const Identity identity(Call::ConvBackwardWeights, plan.get(), grad_weight.data, grad_out.data, in.data,
                          space);
  if (!queue_.commands.call(identity, work)) return kDeclined;
  portable::reduce_to_bias(queue_.backend, kernel);
  operands.finish();
  return {};
}

}  // namespace culprit::kernels::cuda
