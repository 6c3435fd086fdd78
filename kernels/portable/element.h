// Elements in memory, and the three types that bodies compute in: float, double and int64.
#pragma once

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include "kernels/dtype.h"
#include "kernels/portable/body.h"

namespace culprit::kernels::portable {

// The half types convert without branches, so that loops over them vectorise. A GPU has instructions.
struct Float16 {
  std::uint16_t bits;

  CULPRIT_BODY static Float16 nearest(float value) {
#ifdef __CUDA_ARCH__
    return {__half_as_ushort(__float2half_rn(value))};
#else
    const auto all = bits_as<std::uint32_t>(value);
    const std::uint32_t magnitude = all & 0x7fffffffU;
    // Adding 0.5 leaves a subnormal's digits, rounded, at the bottom of the float.
    const std::uint32_t subnormal = bits_as<std::uint32_t>(bits_as<float>(magnitude) + 0.5F) - 0x3f000000U;
    const std::uint32_t normal = (magnitude - 0x38000000U + 0xfffU + (magnitude >> 13 & 1)) >> 13;
    const std::uint32_t finite = magnitude < 0x38800000U ? subnormal : least(normal, 0x7c00U);
    return {static_cast<std::uint16_t>((magnitude > 0x7f800000U ? 0x7e00U : finite) | (all >> 16 & 0x8000U))};
#endif
  }
  CULPRIT_BODY float widened() const {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(bits));
#else
    const std::uint32_t shifted = (bits & 0x7fffU) << 13;
    const auto subnormal = bits_as<std::uint32_t>(bits_as<float>(shifted + 0x38800000U) - 0x1p-14F);
    const std::uint32_t normal = shifted + (shifted >= 0x0f800000U ? 0x70000000U : 0x38000000U);
    return bits_as<float>((shifted < 0x00800000U ? subnormal : normal) | (bits & 0x8000U) << 16);
#endif
  }
};

struct BFloat16 {
  std::uint16_t bits;

  CULPRIT_BODY static BFloat16 nearest(float value) {
#ifdef __CUDA_ARCH__
    return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
#else
    const auto all = bits_as<std::uint32_t>(value);
    return {static_cast<std::uint16_t>(value != value ? 0x7fc0U : (all + 0x7fffU + (all >> 16 & 1)) >> 16)};
#endif
  }
  CULPRIT_BODY float widened() const { return bits_as<float>(std::uint32_t{bits} << 16); }
};

/// A byte that counts as true unless it is 0, whatever a file put there.
struct Boolean {
  std::uint8_t byte;
};

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// As static_cast, but defined for every value: a float that fits no integer becomes the lowest one.
template <class To, class From>
CULPRIT_BODY To cast(From from) {
  if constexpr (std::is_same_v<To, From>) {
    return from;
  } else if constexpr (kIsHalf<From>) {
    return cast<To>(from.widened());
  } else if constexpr (std::is_same_v<From, Boolean>) {
    return cast<To>(int{from.byte != 0});
  } else if constexpr (kIsHalf<To>) {
    return To::nearest(static_cast<float>(from));
  } else if constexpr (std::is_same_v<To, Boolean>) {
    return {from != 0};
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Signed = std::conditional_t<std::is_signed_v<To>, To, std::int32_t>;
    constexpr auto lowest = static_cast<From>(std::numeric_limits<Signed>::lowest());
    return static_cast<To>(static_cast<Signed>(from >= lowest && from < -lowest ? from : lowest));
  } else {
    return static_cast<To>(from);
  }
}

/// Calls `visit` with a value of the type that stores `dtype`.
template <class Visit>
CULPRIT_BODY auto with_stored_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::Bool: return visit(Boolean{});
    case DType::UInt8: return visit(std::uint8_t{});
    case DType::Int32: return visit(std::int32_t{});
    case DType::Int64: return visit(std::int64_t{});
    case DType::Float16: return visit(Float16{});
    case DType::BFloat16: return visit(BFloat16{});
    case DType::Float32: return visit(float{});
    default: return visit(double{});
  }
}

template <class T>
CULPRIT_BODY T load(const void* data, DType dtype, Index offset) {
  return with_stored_type(
      dtype, [&](auto stored) { return cast<T>(static_cast<const decltype(stored)*>(data)[offset]); });
}

template <class T>
CULPRIT_BODY void store(void* data, DType dtype, Index offset, T value) {
  with_stored_type(dtype, [&](auto stored) {
    static_cast<decltype(stored)*>(data)[offset] = cast<decltype(stored)>(value);
  });
}

template <class T>
inline constexpr DType kDType = std::is_same_v<T, float>          ? DType::Float32
                                : std::is_same_v<T, double>       ? DType::Float64
                                : std::is_same_v<T, Float16>      ? DType::Float16
                                : std::is_same_v<T, BFloat16>     ? DType::BFloat16
                                : std::is_same_v<T, std::int32_t> ? DType::Int32
                                                                  : DType::Int64;

constexpr bool is_computed_in_float(DType dtype) { return is_floating(dtype) && dtype != DType::Float64; }

/// Calls `visit` with a value of the floating type that `dtype` is computed in.
template <class Visit>
void with_float_type(DType dtype, Visit visit) {
  dtype == DType::Float64 ? visit(double{}) : visit(float{});
}

/// The same, but integers and Bool are computed in int64.
template <class Visit>
void with_number_type(DType dtype, Visit visit) {
  is_floating(dtype) ? with_float_type(dtype, visit) : visit(Index{});
}

}  // namespace culprit::kernels::portable
