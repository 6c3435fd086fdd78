// Looks at the values of tensors without disturbing the program.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/core/Stream.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cmath>
#include <optional>
#include <span>
#include <vector>

namespace culprit::probes::adapter {

/// A storage as an identity. Without a WeakStorage beside it, the address may have been reused.
using StorageId = const c10::StorageImpl*;
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;
using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

template <class Map, class IsDead>
void erase_where(Map& map, IsDead is_dead) {
  for (auto entry = map.begin(); entry != map.end();)
    entry = is_dead(entry->second) ? map.erase(entry) : ++entry;
}

/// Undefined if it is dead.
inline at::Tensor lock(const WeakTensor& tensor) { return at::Tensor(tensor.lock()); }

/// A strided tensor with memory of its own: not sparse, nested, meta, fake, or a wrapper of any kind.
/// Everything else here takes only plain tensors.
bool is_plain(const at::Tensor& tensor);

bool has_memory(const c10::StorageImpl& storage);

/// Floating-point, of 16 bits or more, and not empty.
bool is_real(const at::Tensor& tensor);

using Arguments = c10::ArrayRef<const c10::IValue>;

/// Cheaper than IValue's own test, and false if it is empty.
inline bool is_list_of_integers(const c10::IValue& value) {
  return value.isList() && !value.toListRef().empty() && value.toListRef().front().isInt();
}

void for_each_tensor(const c10::IValue& value, const auto& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList() && !is_list_of_integers(value)) {
    for (const c10::IValue& element : value.toListRef()) for_each_tensor(element, visit);
  }
}

bool is_parameter(const at::Tensor& tensor);
bool fills_storage(const at::Tensor& tensor);
inline StorageId storage_of(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
}
WeakStorage weak_storage_of(const at::Tensor& tensor);
/// Zero for an inference tensor, which has no counter.
std::int64_t version_of(const at::Tensor& tensor);
std::string dtype_name(at::ScalarType dtype);

/// A tensor over any memory, made without an op.
at::Tensor tensor_on(c10::Storage storage, at::ScalarType dtype, c10::IntArrayRef sizes,
                     c10::IntArrayRef strides, std::int64_t offset);
/// All of a storage, as one row.
at::Tensor tensor_on(c10::Storage storage, at::ScalarType dtype);
c10::Storage copy_of(const c10::Storage& storage);
/// Each element once: a tensor without the axes that `expand` gave it.
at::Tensor without_repeats(const at::Tensor& tensor);

c10::Stream current_stream(c10::Device device);

// The functions that read values wait if those are on a device.

/// The worst value of a real tensor: NaN, else an infinity, else the largest magnitude.
double worst_value(const at::Tensor& tensor);
/// Of a dense real tensor on the host. It overflows sooner than the tensor's own values do.
double euclidean_norm(const at::Tensor& tensor);
/// An element of a contiguous real tensor on the host.
double number_in(const at::Tensor& tensor, std::size_t place = 0);
/// The smallest and the largest value, on the tensor's device. It copies no dense tensor, and does not wait.
at::Tensor extremes_of(const at::Tensor& tensor);

/// A Python number that PyTorch has made a tensor of. Of other dtypes it tells only whether it is finite.
double literal_value(const at::Tensor& tensor);

/// Encloses the values of a tensor. It is unbounded unless they are integers.
struct Range {
  double low = -HUGE_VAL, high = HUGE_VAL;

  void include(Range other) { *this = {std::min(low, other.low), std::max(high, other.high)}; }
};

Range range_of(const at::Tensor& tensor);

/// The coordinates of the element that is `flat`-th in row-major order.
std::vector<std::int64_t> coordinates(c10::IntArrayRef shape, std::int64_t flat);
std::int64_t flat_index(c10::IntArrayRef shape, c10::IntArrayRef coordinates);

double element_at(const at::Tensor& tensor, std::int64_t flat);
/// The place of the first NaN, else of an infinity.
std::int64_t first_non_finite(const at::Tensor& tensor);

/// While one lives, our own ops go unseen by autograd, autocast, dispatch modes and profilers.
class Unobserved {
  at::DisableRecordFunctionGuard records_;
  c10::AutoGradMode gradients_{false};
  c10::impl::ExcludeDispatchKeyGuard keys_{
      c10::python_ks | c10::autocast_dispatch_keyset |
      c10::DispatchKeySet({c10::DispatchKey::FuncTorchDynamicLayerFrontMode,
                           c10::DispatchKey::FuncTorchDynamicLayerBackMode, c10::DispatchKey::Functionalize,
                           c10::DispatchKey::Tracer, c10::DispatchKey::PreDispatch})};
};

}  // namespace culprit::probes::adapter
