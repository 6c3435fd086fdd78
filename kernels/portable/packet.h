// Neighbouring elements that a GPU's thread moves in one access. With less, it cannot keep the memory busy.
#pragma once

#include "kernels/portable/spread.h"
#include "kernels/portable/view.h"

namespace culprit::kernels::portable {

inline constexpr int kPacket = 8;
inline constexpr std::size_t kWidestAccess = 16;

template <class T, int kCount = kPacket>
struct alignas(least(sizeof(T) * kCount, kWidestAccess)) Packet {
  T lanes[kCount];

  template <class F>
  CULPRIT_BODY static Packet of(F f) {
    Packet packet;
    CULPRIT_UNROLL
    for (int lane = 0; lane < kCount; ++lane) packet.lanes[lane] = cast<T>(f(lane));
    return packet;
  }
};

template <class T, int kCount>
inline constexpr DType kDType<Packet<T, kCount>> = kDType<T>;

/// What an element or a packet holds, and what it is computed as.
template <class Stored>
struct Unpacked {
  static constexpr int kCount = 1;
  using Element = Stored;
  using Number = std::conditional_t<kIsHalf<Stored>, float, Stored>;
  using Widened = Number;
};
template <class Stored, int kLanes>
struct Unpacked<Packet<Stored, kLanes>> : Unpacked<Stored> {
  static constexpr int kCount = kLanes;
  using Widened = Packet<typename Unpacked<Stored>::Number, kLanes>;
};
template <class Stored>
using Widened = typename Unpacked<Stored>::Widened;

/// By value, so that the packet is loaded whole.
template <class To, class From, int kCount>
CULPRIT_BODY To cast(Packet<From, kCount> from) {
  return To::of([&](int lane) { return from.lanes[lane]; });
}

template <class Stored>
CULPRIT_BODY Widened<Stored> widen(Stored stored) {
  return cast<Widened<Stored>>(stored);
}

using Floats = Packet<float>;

CULPRIT_BODY inline float lane_of(Floats packet, int lane) { return packet.lanes[lane]; }
CULPRIT_BODY inline float lane_of(float number, int /*lane*/) { return number; }

template <class Other>
CULPRIT_BODY Floats operator+(Floats a, Other b) {
  return Floats::of([&](int lane) { return a.lanes[lane] + lane_of(b, lane); });
}
template <class Other>
CULPRIT_BODY Floats operator-(Floats a, Other b) {
  return Floats::of([&](int lane) { return a.lanes[lane] - lane_of(b, lane); });
}
template <class Other>
CULPRIT_BODY Floats operator*(Floats a, Other b) {
  return Floats::of([&](int lane) { return a.lanes[lane] * lane_of(b, lane); });
}

/// Calls `visit` with a value of the type as which a body takes floats of `dtype`. A GPU reads halves where
/// they lie. A CPU does better with a widened copy.
template <class Device, class Visit>
void with_stored_float(DType dtype, Visit visit) {
  if constexpr (ManyThreads<Device>) {
    if (dtype == DType::Float16) return visit(Float16{});
    if (dtype == DType::BFloat16) return visit(BFloat16{});
  }
  with_float_type(dtype, visit);
}

/// The same, but with a packet on a GPU if rows of `width` divide into them, and else with a widened element.
template <class Device, class Visit>
void with_packets(DType dtype, Index width, Visit visit) {
  if constexpr (ManyThreads<Device>) {
    if (width % kPacket == 0 && dtype != DType::Float64) {
      if (dtype == DType::Float16) return visit(Packet<Float16>{});
      return dtype == DType::BFloat16 ? visit(Packet<BFloat16>{}) : visit(Floats{});
    }
  }
  with_float_type(dtype, visit);
}

/// A View by packets. Packet i starts at element i * kPacket.
class PacketView : View {
 public:
  PacketView(const Array& array) : View(array), step_(strides_[rank_ - 1]) {
    std::uintptr_t starts = reinterpret_cast<std::uintptr_t>(data_);
    for (int axis = 0; axis < rank_ - 1; ++axis) starts |= strides_[axis] * size_of(dtype_);
    is_dense_ = step_ == 1 && starts % kWidestAccess == 0;
  }

  /// Whether no packet crosses from one row into the next, which the others require.
  bool divides() const { return !data_ || shape_[rank_ - 1] % kPacket == 0; }

  /// `otherwise` stands for every element of an absent array.
  CULPRIT_BODY Floats get(Index i, float otherwise = 0) const {
    if (!data_) return Floats::of([&](int) { return otherwise; });
    const Index first = offset(i * kPacket);
    return with_stored_type(dtype_, [&]<class Stored>(Stored) {
      const Stored* start = static_cast<const Stored*>(data_) + first;
      if (is_dense_) return cast<Floats>(*reinterpret_cast<const Packet<Stored>*>(start));
      return Floats::of([&](int lane) { return start[lane * step_]; });
    });
  }

  CULPRIT_BODY void set(Index i, Floats values) const {
    const Index first = offset(i * kPacket);
    with_stored_type(dtype_, [&]<class Stored>(Stored) {
      Stored* start = static_cast<Stored*>(data_) + first;
      const auto packet = cast<Packet<Stored>>(values);
      if (is_dense_) {
        *reinterpret_cast<Packet<Stored>*>(start) = packet;
        return;
      }
      CULPRIT_UNROLL
      for (int lane = 0; lane < kPacket; ++lane) start[lane * step_] = packet.lanes[lane];
    });
  }

 private:
  Index step_;
  bool is_dense_;
};

}  // namespace culprit::kernels::portable
