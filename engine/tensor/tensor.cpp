#include "engine/tensor/tensor.h"

#include <algorithm>
#include <cstring>

#include "engine/tensor/basic.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/launch.h"
#include "engine/tensor/observer.h"
#include "kernels/portable/element.h"

namespace culprit::engine {
namespace {

std::int64_t checked_count(const Dims& shape) {
  constexpr std::int64_t kMostElements = std::int64_t{1} << 56;  // So that a count of bytes cannot overflow.
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) refuse("Trying to create tensor with negative dimension {}: {}", size, shape);
    if (__builtin_mul_overflow(count, size, &count) || count > kMostElements) {
      refuse("Storage size calculation overflowed with sizes={}", shape);
    }
  }
  return count;
}

Tensor allocate(const Dims& shape, const Dims& strides, DType dtype) {
  auto impl = std::make_shared<TensorImpl>();
  impl->storage = std::make_shared<Storage>();
  impl->storage->buffer = std::make_shared<Buffer>(dtype, checked_count(shape));
  impl->version = std::make_shared<Version>();
  impl->dtype = dtype;
  impl->shape = shape;
  impl->strides = strides;
  return Tensor(std::move(impl));
}

/// Positive if axis `a` of a result lies outside axis `b` in memory, negative if inside, and 0 if the models
/// do not say. The first model that has both axes decides.
std::int64_t compare_axes(const Dims& shape, std::span<const Tensor> models, std::int64_t a, std::int64_t b) {
  for (const Tensor& model : models) {
    const auto stride = [&](std::int64_t axis) {
      const std::int64_t own = model ? axis - (shape.size() - model.dim()) : -1;
      return own >= 0 && model.shape()[own] == shape[axis] ? model.strides()[own] : 0;
    };
    if (stride(a) == 0 || stride(b) == 0) continue;
    if (stride(a) != stride(b)) return stride(a) - stride(b);
    if (shape[a] > shape[b]) return 1;
  }
  return 0;
}

/// Strides without gaps, with the axes in the order that PyTorch gives an elementwise result. It decides
/// whether a later `view` works.
Dims dense_strides_like(const Dims& shape, std::span<const Tensor> models) {
  Dims inner_first;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    inner_first.push_back(axis);
    for (int at = inner_first.size() - 1, before = at - 1; before >= 0; --before) {
      const std::int64_t order = compare_axes(shape, models, inner_first[before], inner_first[at]);
      if (order < 0) break;
      if (order > 0) std::swap(inner_first[before], inner_first[std::exchange(at, before)]);
    }
  }
  Dims strides = shape;
  std::int64_t step = 1;
  for (const std::int64_t axis : inner_first) {
    strides[axis] = step;
    step *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

bool repeats_elements(const Tensor& tensor) {
  for (int axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.strides()[axis] == 0 && tensor.shape()[axis] > 1) return true;
  }
  return false;
}

HostArray allocate_host(const Dims& shape, DType dtype, std::byte*& data) {
  HostArray array{.dtype = dtype, .shape = shape};
  const std::shared_ptr<std::byte[]> memory(new std::byte[array.bytes()]);
  array.data = data = memory.get();
  array.owner = memory;
  return array;
}

}  // namespace

Tensor Tensor::empty(const Dims& shape, DType dtype) {
  return allocate(shape, contiguous_strides(shape), dtype);
}

Tensor Tensor::empty_channels_last(const Dims& shape, DType dtype) {
  Tensor tensor = empty(shape, dtype);
  if (tensor.numel() == 0) return tensor;
  const std::int64_t pixels = tensor.numel() / (shape[0] * shape[1]);
  // With one channel or one pixel the two layouts are the same.
  if (shape[1] > 1 && pixels > 1) tensor->storage->channels_last = {shape[0], shape[1], pixels};
  return tensor;
}

Tensor Tensor::empty_like(const Dims& shape, DType dtype, std::span<const Tensor> models) {
  if (std::ranges::any_of(models, [](const Tensor& model) { return model && !model.is_contiguous(); })) {
    const Dims strides = dense_strides_like(shape, models);
    if (strides != contiguous_strides(shape)) return allocate(shape, strides, dtype);
  }
  const auto whole = std::ranges::find_if(models, [&](const Tensor& model) {
    return model && model.shape() == shape && !repeats_elements(model);
  });
  return whole != models.end() && whole->is_channels_last() ? empty_channels_last(shape, dtype)
                                                            : empty(shape, dtype);
}

Tensor Tensor::empty_like(const Tensor& model, std::optional<DType> dtype) {
  return empty_like(model.shape(), dtype.value_or(model.dtype()), std::span(&model, 1));
}

Tensor Tensor::full(const Dims& shape, double value, DType dtype) {
  Tensor tensor = empty(shape, dtype);
  fill_values(tensor, value);
  return tensor;
}

Tensor Tensor::from_host(const HostArray& values) {
  Tensor tensor = empty(values.shape, values.dtype);
  if (tensor.buffer().has_memory() && values.bytes() > 0) {
    context().backend->upload(tensor.buffer().data(), values.data, values.bytes());
  }
  return tensor;
}

Tensor Tensor::from_values(std::span<const double> values, const Dims& shape, DType dtype) {
  std::byte* data = nullptr;
  const HostArray array = allocate_host(shape, dtype, data);
  for (std::size_t i = 0; i < values.size(); ++i) kernels::store_element(data, dtype, i, values[i]);
  return from_host(array);
}

bool Tensor::is_contiguous() const {
  std::int64_t step = 1;
  for (int axis = dim() - 1; axis >= 0; --axis) {
    if (shape()[axis] != 1 && strides()[axis] != step) return numel() == 0;
    step *= shape()[axis];
  }
  return true;
}

bool Tensor::is_channels_last() const {
  const auto& planes = impl_->storage->channels_last;
  if (!planes || dim() < 3) return false;
  // A slice of the samples or of the channels is still channels-last, though it may not be dense.
  return numel() == size(0) * size(1) * planes->pixels && strides()[1] == planes->pixels;
}

bool Tensor::fills_storage() const {
  return numel() == buffer().count() && offset() == 0 && !repeats_elements(*this);
}

Tensor Tensor::alias(const Dims& shape, const Dims& strides, std::int64_t offset) const {
  auto impl = std::make_shared<TensorImpl>();
  impl->storage = impl_->storage;
  impl->version = impl_->version;
  impl->dtype = impl_->dtype;
  impl->shape = shape;
  impl->strides = strides;
  impl->offset = offset;
  return Tensor(std::move(impl));
}

Tensor Tensor::broadcast_to(const Dims& target) const {
  const int added = target.size() - dim();
  Dims repeated = Dims::filled(target.size(), 0);
  for (int axis = 0; axis < dim(); ++axis) {
    if (added < 0 || (shape()[axis] != 1 && shape()[axis] != target[added + axis])) {
      refuse("shape {} cannot be broadcast to {}", shape(), target);
    }
    if (shape()[axis] == target[added + axis]) repeated[added + axis] = strides()[axis];
  }
  return alias(target, repeated, offset());
}

// A loop, because a gradient may be given a gradient, and so on without end.
TensorImpl::~TensorImpl() {
  while (grad.impl().use_count() == 1) grad = Tensor(std::move(grad->grad));
}

HostArray Tensor::to_host() const {
  std::byte* data = nullptr;
  HostArray array = allocate_host(shape(), dtype(), data);
  if (!buffer().known) {
    ++context().guesses;
    if (!context().printing) context().notify(&Observer::on_guess, "reads a value that depends on floats");
    for (std::int64_t i = 0; i < numel(); ++i) kernels::store_element(data, dtype(), i, 1);
  } else if (numel() > 0) {
    const Tensor dense = row_major(*this);
    context().backend->download(data, physical_array(dense).data, array.bytes());
  }
  return array;
}

std::vector<double> Tensor::values() const {
  const HostArray array = to_host();
  std::vector<double> values(numel());
  kernels::portable::with_stored_type(dtype(), [&]<class Stored>(Stored) {
    const auto* stored = reinterpret_cast<const Stored*>(array.data);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = kernels::portable::cast<double>(stored[i]);
  });
  return values;
}

double Tensor::item() const {
  if (numel() != 1) refuse("a Tensor with {} elements cannot be converted to Scalar", numel());
  return kernels::load_element(to_host().data, dtype(), 0);
}

}  // namespace culprit::engine
