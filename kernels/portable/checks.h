#pragma once

#include "kernels/portable/math.h"
#include "kernels/portable/packet.h"
#include "kernels/table/checks.h"

namespace culprit::kernels::portable {

/// Whether a value is one that ScanNonFinite looks for.
template <class T>
struct IsFaulty {
  bool infinities;
  CULPRIT_BODY bool operator()(T value) const {
    return !(std::abs(value) <= (infinities ? std::numeric_limits<T>::max() : kInfinity<T>));
  }
};

template <class T>
struct ScanBody {
  View in;
  IsFaulty<T> is_faulty;
  int* flag;
  CULPRIT_BODY void operator()(Index i) const {
    if (is_faulty(in.get<T>(i))) *flag = 1;
  }
};

struct ScanPackets {
  PacketView in;
  IsFaulty<float> is_faulty;
  int* flag;
  CULPRIT_BODY void operator()(Index i) const {
    bool found = false;
    const Floats values = in.get(i);
    for (const float value : values.lanes) found |= is_faulty(value);
    if (found) *flag = 1;
  }
};

template <class Device>
void run(Device& device, const ScanNonFinite& kernel) {
  if (!is_floating(kernel.in.dtype)) return;
  const Array in = permuted(kernel.in, memory_order(kernel.in));
  if constexpr (ManyThreads<Device>) {
    const ScanPackets body{in, {kernel.infinities}, device.non_finite_flag()};
    if (is_computed_in_float(in.dtype) && body.in.divides())
      return device.for_each_in_batch(in.numel() / kPacket, body, {});
  }
  with_float_type(in.dtype, [&]<class T>(T) {
    device.for_each(in.numel(), 8, ScanBody<T>{in, {kernel.infinities}, device.non_finite_flag()});
  });
}

/// CheckRange's test. Each backend launches it in its own way, since it keeps the first offender.
struct OutOfRange {
  explicit OutOfRange(const CheckRange& check)
      : in(check.in), low(check.low), high(check.high), ignored(check.ignored.value_or(kNan<double>)) {}

  CULPRIT_BODY bool rejects(double value) const {
    return !(((value >= low) & (value <= high)) | (value == ignored));
  }
  CULPRIT_BODY double value(Index i) const { return in.get<double>(i); }
  CULPRIT_BODY bool operator()(Index i) const { return rejects(value(i)); }

  View in;
  double low, high, ignored;
};

}  // namespace culprit::kernels::portable
