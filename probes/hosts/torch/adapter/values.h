// Looks at the values of tensors without disturbing the program.
#pragma once

#include <ATen/core/Tensor.h>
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

/// Floating-point, of 16 bits or more, and not empty.
bool is_real(const at::Tensor& tensor);

bool is_parameter(const at::Tensor& tensor);
bool fills_storage(const at::Tensor& tensor);
StorageId storage_of(const at::Tensor& tensor);
WeakStorage weak_storage_of(const at::Tensor& tensor);
/// Zero for an inference tensor, which has no counter.
std::int64_t version_of(const at::Tensor& tensor);
std::string dtype_name(at::ScalarType dtype);

/// Sends CPU tensors down the path of device tensors, so that it can be tested without a device.
inline const bool kTreatCpuAsDevice = std::getenv("CULPRIT_WATCH_AS_DEVICE") != nullptr;

/// Whether the values can be read now, with no wait for a device.
bool on_host(const at::Tensor& tensor);

/// The worst value of a real tensor on the host: NaN, else an infinity, else the largest magnitude.
double worst_value(const at::Tensor& tensor);

/// A Python number that PyTorch has made a tensor of. Of other dtypes it tells only whether it is finite.
double literal_value(const at::Tensor& tensor);

/// The worst value of a real tensor, which a device may still be working out.
class Reading {
 public:
  /// Does not wait.
  explicit Reading(const at::Tensor& tensor);
  explicit Reading(double known) : value_(known) {}

  /// Waits once for each stream and dtype among the readings.
  static void collect(std::span<Reading* const> readings);

  bool is_ready() const { return !stream_; }
  double value() const { return value_; }
  double wait();

 private:
  double value_ = 0;
  std::optional<c10::Stream> stream_;
  at::Tensor low_, high_;
};

/// Encloses the values of a tensor. It is unbounded unless they are integers on the host.
struct Range {
  double low = -HUGE_VAL, high = HUGE_VAL;

  bool holds(double value) const { return !(value < low || value > high); }
};

Range range_of(const at::Tensor& tensor);

/// The coordinates of the element that is `flat`-th in row-major order.
std::vector<std::int64_t> coordinates(c10::IntArrayRef shape, std::int64_t flat);

/// These two are for a tensor on the host. The second gives the place of the first NaN, else of an infinity.
double element_at(const at::Tensor& tensor, std::int64_t flat);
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
