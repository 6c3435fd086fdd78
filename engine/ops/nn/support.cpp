#include "engine/ops/nn/support.h"

#include "base/input_error.h"
#include "engine/autograd/node.h"
#include "engine/ops/dtypes.h"
#include "engine/ops/views.h"

namespace culprit::engine::ops {
namespace {

bool looks_channels_last(const Tensor& image) {
  return image.dim() >= 4 && !image.is_contiguous() &&
         image.strides() == kernels::channels_last_strides(image.shape());
}

}  // namespace

Tensor also_saving(Tensor result, std::initializer_list<Tensor> tensors) {
  if (const auto& node = result->history.node) {
    for (const Tensor& tensor : tensors) {
      if (tensor) node->saved.emplace_back(tensor);
    }
  }
  return result;
}

void refuse_misfit(std::string argument, std::int64_t needed, const std::string& message) {
  OpError error(message);
  error.misfit = {std::move(argument), needed};
  throw std::move(error);
}

void unsupported(std::string_view what) {
  throw InputError(fmt::format("a config cannot use {}", what),
                   "run the PyTorch script under `culprit watch` instead");
}

void check_dtype(const Tensor& tensor, DType expected) {
  if (tensor && tensor.dtype() != expected) {
    refuse("expected scalar type {} but found {}", scalar_name(expected), scalar_name(tensor.dtype()));
  }
}

Dims per_axis(const Dims& given, int rank, std::string_view name) {
  if (given.size() == 1) return Dims::filled(rank, given[0]);
  if (given.size() != rank) {
    refuse("expected {0} to be a single integer value or a list of {1} values, but got {0}={2}", name, rank,
           given);
  }
  return given;
}

Dims image_shape(std::int64_t batch, std::int64_t channels, const Dims& sizes) {
  Dims shape{batch, channels};
  for (const std::int64_t size : sizes) shape.push_back(size);
  return shape;
}

Tensor empty_image(const Dims& shape, const Tensor& input) {
  if (!looks_channels_last(input)) return Tensor::empty_channels_last(shape, input.dtype());
  return Tensor::empty(shape, input.dtype()).alias(shape, kernels::channels_last_strides(shape), 0);
}

Tensor empty_image_like(const Dims& shape, const Tensor& input) {
  const bool channels_inside = input.dim() > 2 && (input.is_channels_last() || looks_channels_last(input));
  return channels_inside ? empty_image(shape, input) : Tensor::empty(shape, input.dtype());
}

Tensor with_batch_axis(const Tensor& input, int rank, std::string_view name,
                       const std::function<Tensor(const Tensor&)>& compute) {
  if (input.dim() == rank + 2) return compute(input);
  if (input.dim() != rank + 1) {
    refuse("Expected {}D (unbatched) or {}D (batched) input to {}{}d, but got input of size: {}", rank + 1,
           rank + 2, name, rank, input.shape());
  }
  return squeeze(compute(unsqueeze(input, 0)), 0);
}

Tensor as_rows(const Tensor& tensor, int axes) {
  const auto* split = tensor.shape().end() - axes;
  const Dims matrix{Dims(tensor.shape().begin(), split).product(),
                    Dims(split, tensor.shape().end()).product()};
  return tensor.shape() == matrix ? tensor : reshape(tensor.detach(), matrix);
}

}  // namespace culprit::engine::ops
