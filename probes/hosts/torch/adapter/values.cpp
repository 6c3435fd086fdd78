#include "values.h"

#include <ATen/TensorIterator.h>
#include <ATen/ops/aminmax.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/DynamicTypes.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>

#if defined(__x86_64__) && !defined(__clang__)
#define CULPRIT_VECTORIZED __attribute__((target_clones("arch=x86-64-v4", "avx2", "default"), optimize("O3")))
#else
#define CULPRIT_VECTORIZED
#endif

namespace culprit::probes::adapter {
namespace {

/// Below this, starting PyTorch's threads costs more than they save.
constexpr std::int64_t kParallelElements = 1 << 20;

/// Without its sign bit, a float sorts like an integer, with infinity above every number and NaN above that.
template <class Bits>
CULPRIT_VECTORIZED Bits largest_bits(const Bits* values, std::int64_t count) {
  Bits largest = 0;
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < count; ++i) {
    const Bits magnitude = values[i] & std::numeric_limits<Bits>::max();
    largest = magnitude > largest ? magnitude : largest;
  }
  return largest;
}

/// In separate sums, which the compiler may then keep side by side in its vectors.
template <class Real, class Sum>
CULPRIT_VECTORIZED double sum_of_squares(const Real* values, std::int64_t count) {
  constexpr int kSums = 64;
  Sum sums[kSums] = {};
  std::int64_t i = 0;
  for (; i + kSums <= count; i += kSums) {
    for (int k = 0; k < kSums; ++k)
      sums[k] += static_cast<Sum>(values[i + k]) * static_cast<Sum>(values[i + k]);
  }
  double total = 0;
  for (; i < count; ++i) total += static_cast<Sum>(values[i]) * static_cast<Sum>(values[i]);
  for (const Sum sum : sums) total += sum;
  return total;
}

/// Visits runs of adjacent elements, from several threads if the tensor is large.
void for_each_run(const at::Tensor& tensor,
                  c10::function_ref<void(const void* first, std::int64_t count)> visit) {
  if (tensor.numel() < kParallelElements && tensor.is_non_overlapping_and_dense())
    return visit(tensor.const_data_ptr(), tensor.numel());
  at::TensorIteratorConfig().add_const_input(tensor).build().for_each(
      [&](char** data, const std::int64_t* strides, std::int64_t count) {
        if (strides[0] == tensor.element_size()) return visit(data[0], count);
        if (strides[0] == 0) count = 1;
        for (std::int64_t i = 0; i < count; ++i) visit(data[0] + i * strides[0], 1);
      });
}

template <class Real, class Bits>
double worst_of(const at::Tensor& tensor) {
  std::atomic<Bits> largest = 0;
  for_each_run(tensor, [&](const void* first, std::int64_t count) {
    const Bits found = largest_bits(static_cast<const Bits*>(first), count);
    for (Bits seen = largest; found > seen && !largest.compare_exchange_weak(seen, found);) continue;
  });
  const double magnitude = std::bit_cast<Real>(largest.load());
  if (!std::isinf(magnitude)) return magnitude;

  std::atomic<bool> positive = false;
  for_each_run(tensor, [&, infinity = largest.load()](const void* first, std::int64_t count) {
    const auto* bits = static_cast<const Bits*>(first);
    if (std::count(bits, bits + count, infinity) != 0) positive = true;
  });
  return positive ? magnitude : -magnitude;
}

template <class Real, class Sum>
double norm_of(const at::Tensor& tensor) {
  std::atomic<double> squares = 0;
  for_each_run(tensor, [&](const void* first, std::int64_t count) {
    squares += sum_of_squares<Real, Sum>(static_cast<const Real*>(first), count);
  });
  return std::sqrt(squares.load());
}

double worst_among(Range range) {
  const auto [low, high] = range;
  if (std::isnan(low) || std::isnan(high)) return NAN;
  if (std::isinf(high) && high > 0) return high;
  return std::isinf(low) ? low : std::max(-low, high);
}

Range range_on_device(const at::Tensor& tensor) {
  const Unobserved unobserved;
  const at::Tensor extremes = extremes_of(tensor).cpu().to(at::kDouble);
  return {extremes.const_data_ptr<double>()[0], extremes.const_data_ptr<double>()[1]};
}

template <class Integer>
Range range_among(const at::Tensor& tensor) {
  const auto* first = static_cast<const Integer*>(tensor.const_data_ptr());
  const auto [low, high] = std::ranges::minmax(std::span(first, tensor.numel()));
  return {static_cast<double>(low), static_cast<double>(high)};
}

}  // namespace

bool is_plain(const at::Tensor& tensor) {
  using Key = c10::DispatchKey;
  constexpr c10::DispatchKeySet kWrappers({Key::Python, Key::Functionalize, Key::FuncTorchBatched,
                                           Key::FuncTorchGradWrapper, Key::Batched, Key::ZeroTensor,
                                           Key::NestedTensor});
  const c10::DispatchKeySet keys = tensor.key_set();
  if (!keys.has(Key::Dense) || keys.has_any(kWrappers)) return false;
  const c10::StorageImpl* storage = storage_of(tensor);
  if (storage == nullptr || tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) return false;
  const c10::DeviceType type = storage->device_type();
  return (type == c10::kCPU || type == c10::kCUDA || type == c10::kXPU || type == c10::kPrivateUse1) &&
         has_memory(*storage);
}

bool has_memory(const c10::StorageImpl& storage) {
  try {
    return storage.nbytes() != 0 && storage.data() != nullptr;
  } catch (const c10::Error&) {  // So it is with an output that a later run of a CUDA graph has overwritten.
    return false;
  }
}

bool is_real(const at::Tensor& tensor) {
  return tensor.is_floating_point() && tensor.element_size() > 1 && tensor.numel() != 0;
}

bool is_parameter(const at::Tensor& tensor) {
  return tensor.requires_grad() && !tensor.is_view() && tensor.is_leaf();
}

bool fills_storage(const at::Tensor& tensor) {
  return tensor.nbytes() == tensor.storage().nbytes() && tensor.is_non_overlapping_and_dense();
}

WeakStorage weak_storage_of(const at::Tensor& tensor) { return tensor.storage().getWeakStorageImpl(); }

std::int64_t version_of(const at::Tensor& tensor) {
  const c10::VariableVersion& counter = tensor.unsafeGetTensorImpl()->version_counter();
  return counter.enabled() ? counter.current_version() : 0;
}

std::string dtype_name(at::ScalarType dtype) { return torch::getTHPDtype(dtype)->name; }

at::Tensor tensor_on(c10::Storage storage, at::ScalarType dtype, c10::IntArrayRef sizes,
                     c10::IntArrayRef strides, std::int64_t offset) {
  const c10::DispatchKeySet keys(c10::computeDispatchKey(dtype, at::kStrided, storage.device()));
  at::Tensor tensor =
      at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, c10::scalarTypeToTypeMeta(dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return tensor;
}

at::Tensor tensor_on(c10::Storage storage, at::ScalarType dtype) {
  const auto count = static_cast<std::int64_t>(storage.nbytes() / c10::elementSize(dtype));
  return tensor_on(std::move(storage), dtype, {count}, {1}, 0);
}

c10::Storage copy_of(const c10::Storage& storage) {
  const Unobserved unobserved;
  return tensor_on(storage, at::kByte).clone().storage();
}

at::Tensor without_repeats(const at::Tensor& tensor) {
  c10::DimVector sizes(tensor.sizes());
  for (std::int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.stride(axis) == 0) sizes[axis] = 1;
  }
  return tensor_on(tensor.storage(), tensor.scalar_type(), sizes, tensor.strides(), tensor.storage_offset());
}

c10::Stream current_stream(c10::Device device) {
  return c10::impl::getDeviceGuardImpl(device.type())->getStream(device);
}

at::Tensor extremes_of(const at::Tensor& tensor) {
  const Unobserved unobserved;
  at::Tensor values = without_repeats(tensor);
  // aminmax would first copy what is not in row-major order.
  if (values.is_non_overlapping_and_dense()) values = values.as_strided({values.numel()}, {1});
  at::Tensor extremes = values.new_empty({2});
  at::Tensor low = extremes[0], high = extremes[1];
  at::aminmax_out(low, high, values);
  return extremes;
}

double worst_value(const at::Tensor& tensor) {
  if (!tensor.is_cpu()) return worst_among(range_on_device(tensor));
  switch (tensor.scalar_type()) {
    case at::kDouble: return worst_of<double, std::int64_t>(tensor);
    case at::kHalf: return worst_of<c10::Half, std::int16_t>(tensor);
    case at::kBFloat16: return worst_of<c10::BFloat16, std::int16_t>(tensor);
    default: return worst_of<float, std::int32_t>(tensor);
  }
}

double euclidean_norm(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kDouble: return norm_of<double, double>(tensor);
    case at::kHalf: return norm_of<c10::Half, float>(tensor);
    case at::kBFloat16: return norm_of<c10::BFloat16, float>(tensor);
    default: return norm_of<float, float>(tensor);
  }
}

double number_in(const at::Tensor& tensor, std::size_t place) {
  const void* first = tensor.const_data_ptr();
  switch (tensor.scalar_type()) {
    case at::kDouble: return static_cast<const double*>(first)[place];
    case at::kHalf: return static_cast<const c10::Half*>(first)[place];
    case at::kBFloat16: return static_cast<const c10::BFloat16*>(first)[place];
    default: return static_cast<const float*>(first)[place];
  }
}

double literal_value(const at::Tensor& tensor) {
  // These two are what PyTorch wraps a Python number in, and an op to read them would cost far more.
  if (tensor.scalar_type() == at::kDouble) return *static_cast<const double*>(tensor.const_data_ptr());
  if (tensor.scalar_type() == at::kLong)
    return static_cast<double>(*static_cast<const std::int64_t*>(tensor.const_data_ptr()));
  return is_real(tensor) ? worst_value(tensor) : 1;
}

Range range_of(const at::Tensor& tensor) {
  const at::ScalarType dtype = tensor.scalar_type();
  if (dtype == at::kBool) return {0, 1};
  if ((dtype != at::kLong && dtype != at::kInt) || tensor.numel() == 0) return {};
  if (!tensor.is_cpu()) return range_on_device(tensor);
  if (!tensor.is_non_overlapping_and_dense()) return {};
  return dtype == at::kLong ? range_among<std::int64_t>(tensor) : range_among<std::int32_t>(tensor);
}

std::vector<std::int64_t> coordinates(c10::IntArrayRef shape, std::int64_t flat) {
  std::vector<std::int64_t> place(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; flat /= shape[axis]) place[axis] = flat % shape[axis];
  return place;
}

std::int64_t flat_index(c10::IntArrayRef shape, c10::IntArrayRef coordinates) {
  std::int64_t flat = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) flat = flat * shape[axis] + coordinates[axis];
  return flat;
}

double element_at(const at::Tensor& tensor, std::int64_t flat) {
  const Unobserved unobserved;
  at::Tensor element = tensor;
  for (const std::int64_t index : coordinates(tensor.sizes(), flat)) element = element[index];
  return element.item<double>();
}

std::int64_t first_non_finite(const at::Tensor& tensor) {
  const Unobserved unobserved;
  const at::Tensor rank = tensor.isnan().to(at::kByte).add_(tensor.isfinite().logical_not());
  return rank.reshape(-1).argmax().item<std::int64_t>();
}

}  // namespace culprit::probes::adapter
