#include <limits>

#include "engine/autograd/reuse.h"
#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/map.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/padding.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/reductions.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/tensor/context.h"
#include "engine/tensor/launch.h"

namespace culprit::engine::ops {
namespace {

/// What each kind of normalisation reads and writes.
struct Norm {
  Norm(Tensor values, const OptionalTensor& scale, const OptionalTensor& shift, const Dims& statistics)
      : input(std::move(values)), weight(or_undefined(scale)), bias(or_undefined(shift)) {
    check_floating(input, "normalization");
    for (const Tensor& parameter : {weight, bias}) check_companion(parameter);
    mean = Tensor::empty(statistics, widened(input.dtype()));
    inverse_std = Tensor::empty(statistics, widened(input.dtype()));
  }

  /// A half input may have float32 parameters and statistics.
  void check_companion(const Tensor& tensor) const {
    if (tensor && tensor.dtype() != widened(input.dtype())) check_dtype(tensor, input.dtype());
  }

  Tensor input, weight, bias, mean, inverse_std;
};

/// The operands that every normalisation's backward kernel takes.
struct NormGradient {
  Tensor grad_in, grad_weight, grad_bias;
  Tensor grad_out, in, weight, mean, inverse_std;

  template <class Kernel, class... Options>
  void launch_as(Options... options) const {
    launch(Kernel{write(grad_in), write(grad_weight), write(grad_bias), read(grad_out), read(in),
                  read(weight), read(mean), read(inverse_std), options...});
  }
};

/// `may_overwrite` says that the kernel can put the input's gradient in place of the incoming one.
template <class Launcher>
Tensor record(const Tensor& result, const Norm& norm, Launcher launch_backward, bool may_overwrite = false) {
  if (Tape tape{norm.input, norm.weight, norm.bias}) {
    const Saved in = tape.save(norm.input), weight = tape.save(norm.weight);
    const Saved mean = tape.save(norm.mean), inverse_std = tape.save(norm.inverse_std);
    tape.record(result, [=](Backward& back) {
      const auto empty_gradient = [&](int input) {
        if (!back.needs(input)) return Tensor();
        if (input == 0 && may_overwrite && back[in].is_channels_last() && can_replace(back.grad(), back[in]))
          return back.grad();
        return input == 0 && back[in].is_channels_last()
                   ? Tensor::empty_like(back[in])
                   : Tensor::empty(back.input_shape(input), back.input_dtype(input));
      };
      const Tensor grads[] = {empty_gradient(0), empty_gradient(1), empty_gradient(2)};
      launch_backward(NormGradient{grads[0], grads[1], grads[2], back.grad(), back[in], back[weight],
                                   back[mean], back[inverse_std]});
      for (int input = 0; input < 3; ++input) {
        if (grads[input]) back.give(input, grads[input]);
      }
    });
  }
  return result;
}

std::int64_t channels_of(const Tensor& input) {
  if (input.dim() < 2) refuse("Expected at least 2 dimensions for input tensor but received {}", input.dim());
  return input.size(1);
}

void check_channels(const Tensor& input, const char* argument,
                    std::initializer_list<std::pair<const char*, Tensor>> per_channel) {
  for (const auto& [name, tensor] : per_channel) {
    if (!tensor || tensor.shape() == Dims{input.size(1)}) continue;
    refuse_misfit(argument, input.size(1),
                  fmt::format("{} should contain {} elements not {}", name, input.size(1), tensor.numel()));
  }
}

void check_more_than_one(std::int64_t values, const Tensor& input) {
  if (values != 1) return;
  refuse("Expected more than 1 value per channel when training, got input size torch.Size({})",
         input.shape());
}

Tensor batch_norm(const Tensor& input, const OptionalTensor& means, const OptionalTensor& variances,
                  const OptionalTensor& weight, const OptionalTensor& bias, bool training, double momentum,
                  double eps) {
  const Norm norm(input, weight, bias, {channels_of(input)});
  const Tensor running_mean = or_undefined(means), running_var = or_undefined(variances);
  if (training) check_more_than_one(with_size(input.shape(), 1, 1).product(), input);
  if (eps < 0 || (training && eps == 0))
    refuse("batch_norm eps must be positive during training, but got {}", eps);
  if (!training && !(means && variances))
    refuse("running_mean and running_var must be defined in evaluation mode");
  check_channels(input, "num_features",
                 {{"running_mean", running_mean},
                  {"running_var", running_var},
                  {"weight", norm.weight},
                  {"bias", norm.bias}});
  for (const Tensor& running : {running_mean, running_var}) norm.check_companion(running);

  // An empty batch, as a mask can leave, has no statistics to move towards.
  if (training && input.numel() == 0) {
    const Tensor ones = Tensor::full({input.size(1)}, 1, input.dtype());
    return batch_norm(input, ones, ones, weight, bias, false, momentum, eps);
  }

  const Tensor result = empty_image_like(input.shape(), input);
  // The running statistics move without a version bump, which is why two forwards can share a backward.
  const auto running = training ? update : read;
  launch(kernels::BatchNorm{write(result), write(norm.mean), write(norm.inverse_std), read(input),
                            read(norm.weight), read(norm.bias), running(running_mean), running(running_var),
                            momentum, eps, training});
  const auto backward = [training, eps](const NormGradient& all) {
    all.launch_as<kernels::BatchNormBackward>(training, eps);
  };
  record(result, norm, backward, /*may_overwrite=*/context().backend->is_host());
  return also_saving(result, {running_mean, running_var});
}

Tensor normalize_groups(const Norm& norm, double eps) {
  const Tensor result = empty_image_like(norm.input.shape(), norm.input);
  launch(kernels::GroupNorm{write(result), write(norm.mean), write(norm.inverse_std), read(norm.input),
                            read(norm.weight), read(norm.bias), eps});
  return record(result, norm, [](const NormGradient& all) { all.launch_as<kernels::GroupNormBackward>(); });
}

Tensor group_norm(const Tensor& input, std::int64_t groups, const OptionalTensor& weight,
                  const OptionalTensor& bias, double eps) {
  const std::int64_t channels = channels_of(input);
  check_channels(input, "num_channels", {{"weight", or_undefined(weight)}, {"bias", or_undefined(bias)}});
  if (groups < 1 || channels % groups != 0) {
    refuse(
        "Expected number of channels in input to be divisible by num_groups, but got input of shape {} and "
        "num_groups={}",
        input.shape(), groups);
  }
  check_more_than_one(input.numel() / groups, input);
  return normalize_groups(Norm(contiguous(input), weight, bias, {input.size(0), groups}), eps);
}

Tensor instance_norm(const Tensor& input, const OptionalTensor& means, const OptionalTensor& variances,
                     const OptionalTensor& weight, const OptionalTensor& bias, bool use_input_stats,
                     double momentum, double eps) {
  // PyTorch repeats these for each sample, so it is never the originals that are saved.
  const auto copy = [](const OptionalTensor& tensor) {
    return tensor ? OptionalTensor(clone(*tensor)) : tensor;
  };
  if (!use_input_stats)
    return batch_norm(input, copy(means), copy(variances), copy(weight), bias, false, momentum, eps);

  const Norm norm(contiguous(input), copy(weight), bias,
                  {input.dim() > 0 ? input.size(0) : 0, channels_of(input)});
  if (spatial(input.shape()).product() == 1) {
    refuse("Expected more than 1 spatial element when training, got input size torch.Size({})",
           input.shape());
  }
  check_channels(input, "num_features",
                 {{"running_mean", or_undefined(means)},
                  {"running_var", or_undefined(variances)},
                  {"weight", norm.weight},
                  {"bias", norm.bias}});
  Tensor result = normalize_groups(norm, eps);
  const NoGrad no_grad;
  if (means) map_into(*means, MapOp::Lerp, {*means, mean(norm.mean, {0}), momentum});
  if (variances) {
    map_into(*variances, MapOp::Lerp,
             {*variances, mean(var(input, spatial(all_axes(input.dim())), 1), {0}), momentum});
  }
  return result;
}

Tensor normalize_rows(const Tensor& input, const Dims& shape, const OptionalTensor& weight,
                      const OptionalTensor& bias, double eps, bool centered) {
  const int axes = shape.size();
  if (axes == 0 || input.dim() < axes || Dims(input.shape().end() - axes, input.shape().end()) != shape) {
    const std::string message =
        fmt::format("Given normalized_shape={}, expected input with shape [*, {}, but got input of size{}",
                    shape, to_string(shape).substr(1), input.shape());
    if (axes == 1 && input.dim() > 0) refuse_misfit("normalized_shape", input.size(-1), message);
    throw OpError(message);
  }
  for (const OptionalTensor& parameter : {weight, bias}) {
    if (!parameter || parameter->shape() == shape) continue;
    refuse(
        "Expected weight and bias to be of same shape as normalized_shape, but got shape {} and "
        "normalized_shape = {}",
        parameter->shape(), shape);
  }
  const auto rows = [axes](const Tensor& tensor) { return tensor ? as_rows(tensor, axes) : tensor; };
  const auto flat = [](const Tensor& tensor) {
    return tensor && tensor.dim() > 1 ? flatten(tensor.detach()) : tensor;
  };

  const Tensor result = Tensor::empty(input.shape(), input.dtype()), in = rows(input), out = rows(result);
  const Norm norm(input, weight, bias, {in.size(0)});
  const Tensor scale = flat(norm.weight), shift = flat(norm.bias);
  launch(kernels::LayerNorm{write(out), write(norm.mean), write(norm.inverse_std), read(in), read(scale),
                            read(shift), eps, centered});
  record(result, norm, [=](const NormGradient& all) {
    NormGradient{rows(all.grad_in),  flat(all.grad_weight), flat(all.grad_bias),
                 rows(all.grad_out), rows(all.in),          flat(all.weight),
                 all.mean,           all.inverse_std}
        .launch_as<kernels::LayerNormBackward>(centered);
  });
  return also_saving(result, {norm.bias});
}

Tensor layer_norm(const Tensor& input, const Dims& shape, const OptionalTensor& weight,
                  const OptionalTensor& bias, double eps) {
  return normalize_rows(input, shape, weight, bias, eps, true);
}

Tensor rms_norm(const Tensor& input, const Dims& shape, const OptionalTensor& weight,
                std::optional<double> eps) {
  const double precision = input.dtype() == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                                           : std::numeric_limits<float>::epsilon();
  return normalize_rows(input, shape, weight, {}, eps.value_or(precision), false);
}

Tensor local_response_norm(const Tensor& input, std::int64_t size, double alpha, double beta, double k) {
  if (input.dim() < 3) refuse("Expected 3D or higher dimensionality input (got {} dimensions)", input.dim());
  const Tensor squares = pad_constant(transpose(input * input, 1, -1), {size / 2, (size - 1) / 2});
  const Tensor nearby = transpose(mean(unfold(squares, -1, size, 1), {-1}), 1, -1);
  return input / pow(nearby * alpha + k, beta);
}

}  // namespace

void declare_normalizations(OpList& ops) {
  ops.insert(
      ops.end(),
      {
          {.function = {"batch_norm(input, running_mean, running_var, weight=None, bias=None, "
                        "training=False, momentum=0.1, eps=1e-05)",
                        batch_norm},
           .spellings = kFunctional,
           .examples = {"F.batch_norm(x_2x3x2x2, None, None, w_3, b_3, training=True)",
                        "F.batch_norm(x, c_4, d_4, w_4, b_4)",
                        "mean = c_4.clone(); var = d_4.clone(); (F.batch_norm(x, mean, var, training=True), "
                        "mean, var)"},
           .saves = "input, weight, running_mean, running_var"},
          {.function = {"instance_norm(input, running_mean=None, running_var=None, weight=None, bias=None, "
                        "use_input_stats=True, momentum=0.1, eps=1e-05)",
                        instance_norm},
           .spellings = kFunctional,
           .examples =
               {"F.instance_norm(x_2x3x2x2, weight=w_3, bias=b_3)",
                "F.instance_norm(x_2x3x4, c_3, d_3, use_input_stats=False)",
                "mean = c_3.clone(); var = d_3.clone(); (F.instance_norm(x_2x3x4, mean, var), mean, var)"},
           .saves = "input"},
          {.function = {"group_norm(input, num_groups, weight=None, bias=None, eps=1e-05)", group_norm},
           .spellings = kFunctional,
           .examples = {"F.group_norm(x_2x4x2x3, 2, w_4, b_4)", "F.group_norm(x, 1)"},
           .saves = "input, weight",
           .autocast = Autocast::Float32},
          {.function = {"layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-05)", layer_norm},
           .spellings = kTorch | kFunctional,
           .examples = {"F.layer_norm(x, (4,), w_4, b_4)",
                        "F.layer_norm(x_3x2x4.transpose(0, 1), (3, 4), w, b)", "F.layer_norm(x_4, (4,))"},
           .saves = "input, weight, bias",
           .autocast = Autocast::Float32},
          {.function = {"rms_norm(input, normalized_shape, weight=None, eps=None)", rms_norm},
           .spellings = kTorch | kFunctional,
           .examples = {"F.rms_norm(x_2x3x4, (4,), w_4)"},
           .saves = "input, weight",
           .autocast = Autocast::Float32},
          {.function = {"local_response_norm(input, size, alpha=0.0001, beta=0.75, k=1.0)",
                        local_response_norm},
           .spellings = kFunctional,
           .examples = {"F.local_response_norm(x_2x4x2x3, 2, alpha=0.5)"},
           .saves = "input"},
      });
}

}  // namespace culprit::engine::ops
