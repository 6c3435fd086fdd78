#include "kernels/portable/checks.h"

#include <atomic>
#include <cmath>

#include "kernels/cpu/blocks.h"
#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {
namespace {

/// The row-major index of the first element for which `test` holds, or the number of elements.
template <class T, class Test>
Index find_first(const Array& array, Test test) {
  using Mask = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  const Blocks<T> blocks(array);
  std::atomic<Index> found = array.numel();
  parallel_for(array.numel(), 1, [&](Index begin, Index end) {
    T buffer[kBlock];
    each_block(begin, end, [&](Index first, Index count) {
      if (first > found.load(std::memory_order_relaxed)) return;
      const T* values = blocks.read(first, count, buffer);
      Mask hits = 0;
      vectorized([=, &hits](auto) {
        hits = portable::sum(Lanes(), count, [&](Index i) { return Mask{test(values[i])}; });
      });
      if (hits == 0) return;
      const Index place = first + (std::find_if(values, values + count, test) - values);
      for (Index known = found; place < known && !found.compare_exchange_weak(known, place);) {
      }
    });
  });
  return found;
}

/// The same test on integers, which most processors cannot turn into doubles a vector at a time.
auto rejects_integer(const CheckRange& check) {
  const auto bounded = [](double value) {
    return static_cast<Index>(std::clamp(value, -0x1p63, 0x1p63 - 1024));
  };
  const Index low = bounded(std::ceil(check.low));
  const Index high =
      check.high >= 0x1p63 ? std::numeric_limits<Index>::max() : bounded(std::floor(check.high));
  const bool ignores = check.ignored.has_value();
  const Index ignored = bounded(check.ignored.value_or(0));
  return
      [=](Index value) -> bool { return ((value < low) | (value > high)) & !(ignores & (value == ignored)); };
}

/// The same on floats, of which a vector holds twice as many.
auto rejects_float(const portable::OutOfRange& test) {
  constexpr float kInfinity = portable::kInfinity<float>;
  float low = static_cast<float>(test.low), high = static_cast<float>(test.high);
  if (low < test.low) low = std::nextafter(low, kInfinity);
  if (high > test.high) high = std::nextafter(high, -kInfinity);
  float ignored = static_cast<float>(test.ignored);
  if (ignored != test.ignored) ignored = portable::kNan<float>;
  return [=](float value) { return !(((value >= low) & (value <= high)) | (value == ignored)); };
}

}  // namespace

void run(Device& device, const ScanNonFinite& kernel) {
  if (!is_floating(kernel.in.dtype)) return;
  const Array in = permuted(kernel.in, memory_order(kernel.in));
  portable::with_float_type(in.dtype, [&]<class T>(T) {
    if (find_first<T>(in, portable::IsFaulty<T>{kernel.infinities}) < in.numel())
      *device.non_finite_flag() = 1;
  });
}

void run(Device& device, const CheckRange& kernel) {
  const portable::OutOfRange test(kernel);
  const auto rejects = [&test](double value) { return test.rejects(value); };
  const Index first = !is_floating(kernel.in.dtype) ? find_first<Index>(kernel.in, rejects_integer(kernel))
                      : kernel.in.dtype == DType::Float64 ? find_first<double>(kernel.in, rejects)
                                                          : find_first<float>(kernel.in, rejects_float(test));
  device.range_violation().reset();
  if (first < kernel.in.numel()) device.range_violation() = RangeViolation{first, test.value(first)};
}

}  // namespace culprit::kernels::cpu
