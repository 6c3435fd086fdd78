// The functions that training spends its time in. On the host their float versions are polynomials without
// branches, good to a few units in the last place, so that loops over them vectorise. All pass NaN on.
#pragma once

#include <cmath>

#include "kernels/portable/body.h"

namespace culprit::kernels::portable::math {

#ifdef __CUDA_ARCH__
template <class T>
inline constexpr bool kApproximated = false;
#else
template <class T>
inline constexpr bool kApproximated = std::is_same_v<T, float>;
#endif

template <class T>
inline constexpr T kPi = T(3.14159265358979323846);

/// Coefficients from the constant term up.
template <class T, class... Rest>
CULPRIT_BODY T polynomial(T x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return T(first);
  } else {
    return T(first) + x * polynomial(x, rest...);
  }
}

/// e^x as 2^power * (1 + fraction).
struct SplitExp {
  std::int32_t power;
  float fraction;

  CULPRIT_BODY static SplitExp of(float x) {
    constexpr float kRounder = 0x1.8p23F;  // A sum this large has no digits after the point.
    const float shifted = x * 1.44269504F + kRounder;
    const float n = shifted - kRounder;
    const float r = x - n * 0.693359375F + n * 2.12194440e-4F;  // ln 2 in two parts
    return {static_cast<std::int32_t>(bits_as<std::uint32_t>(shifted) - bits_as<std::uint32_t>(kRounder)),
            r + r * r * polynomial(r, 0.5, 0.16666577, 0.0416664649, 0.00836318012, 0.00139336504)};
  }
};

CULPRIT_BODY inline float two_to(std::int32_t power) {
  return bits_as<float>((static_cast<std::uint32_t>(power) + 127) << 23);
}

template <class T>
CULPRIT_BODY T exp(T x) {
  if constexpr (kApproximated<T>) {
    // Masks of -inf stay out of the arithmetic, since an underflow is very slow on some processors.
    const bool vanishes = x < -104.F;
    const auto [power, fraction] = SplitExp::of(vanishes ? 0.F : least(89.F, x));
    const float half = two_to(power >> 1);  // Two factors reach the subnormals and infinity.
    const float result = (half + half * fraction) * two_to(power - (power >> 1));
    return vanishes ? 0.F : result;
  } else {
    return std::exp(x);
  }
}

/// e^x for x up to 88, but 0 in place of the subnormals: for sums in which those would be lost anyway.
template <class T>
CULPRIT_BODY T flushed_exp(T x) {
  if constexpr (kApproximated<T>) {
    const auto [power, fraction] = SplitExp::of(greatest(-88.F, x));
    const float scale = two_to(power);
    return scale + scale * fraction;
  } else {
    return std::exp(x);
  }
}

/// e^x - 1, for x up to 88.
template <class T>
CULPRIT_BODY T bounded_expm1(T x) {
  if constexpr (kApproximated<T>) {
    const auto [power, fraction] = SplitExp::of(greatest(-20.F, x));
    const float scale = two_to(power);
    return scale * fraction + (scale - 1);
  } else {
    return std::expm1(x);
  }
}

template <class T>
CULPRIT_BODY T expm1(T x) {
  return x > T(80) ? exp(x) : bounded_expm1(least(T(80), x));
}

template <class T>
CULPRIT_BODY T log(T x) {
  if constexpr (kApproximated<T>) {
    // x = 2^power * m with m between sqrt(1/2) and sqrt(2), and log m = 2 atanh((m - 1) / (m + 1)).
    const bool subnormal = x < 0x1p-126F;
    const std::uint32_t bits = bits_as<std::uint32_t>(subnormal ? x * 0x1p24F : x) - 0x3f3504f3U;
    const float power = static_cast<float>(static_cast<std::int32_t>(bits) >> 23) - (subnormal ? 24.F : 0.F);
    const auto m = bits_as<float>((bits & 0x007fffffU) + 0x3f3504f3U);
    const float s = (m - 1) / (m + 1);
    const float result = power * 0.693147181F + s * polynomial(s * s, 2, 2. / 3, 2. / 5, 2. / 7, 2. / 9);
    const float not_positive = x == 0 ? -kInfinity<float> : kNan<float>;
    return x > 0 ? (x == kInfinity<float> ? x : result) : not_positive;
  } else {
    return std::log(x);
  }
}

template <class T>
CULPRIT_BODY T log1p(T x) {
  if constexpr (kApproximated<T>) {
    const float sum = 1 + x;  // The quotient below makes up for this rounding.
    const float result = log(sum) * (x / (sum - 1));
    return (sum == 1) | (x == kInfinity<float>) ? x : result;
  } else {
    return std::log1p(x);
  }
}

template <class T>
CULPRIT_BODY T tanh(T x) {
  if constexpr (kApproximated<T>) {
    const float grown = bounded_expm1(2 * least(10.F, std::abs(x)));
    return std::copysign(grown / (grown + 2), x);
  } else {
    return std::tanh(x);
  }
}

template <class T>
CULPRIT_BODY T sigmoid(T x) {
  return 1 / (1 + exp(-x));
}

template <class T>
CULPRIT_BODY T erf(T x) {
  if constexpr (kApproximated<T>) {
    const float a = least(4.F, std::abs(x));
    const float near = a * polynomial(a * a, 1.12837917, -0.376126269, 0.112835975, -0.0268543288,
                                      0.00518931194, -0.000801885498, 7.88249708e-05);
    const float far = -bounded_expm1(polynomial(a, -0.000754628175, -1.12537669, -0.641047368, -0.100535049,
                                                0.0205831704, -0.0026282423, 0.000153278281));
    return std::copysign(a < 1 ? near : far, x);
  } else {
    return std::erf(x);
  }
}

/// Within a quarter turn of 0. Taylor's series are exact enough there.
template <class T>
CULPRIT_BODY T small_sin(T x) {
  if constexpr (kApproximated<T>) {
    return x * polynomial(x * x, 1, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880, -1. / 39916800);
  } else {
    return std::sin(x);
  }
}

inline constexpr float kModerateAngle = 1e5F;

/// sin(x + pi * half_turns), for |x| up to kModerateAngle.
CULPRIT_BODY inline float moderate_sin(float x, double half_turns) {
  constexpr double kRounder = 0x1.8p52;
  const double n = (x * (1 / kPi<double>)+half_turns + kRounder) - kRounder;
  const float sine = small_sin(static_cast<float>(x - (n - half_turns) * kPi<double>));
  return static_cast<std::int32_t>(n) & 1 ? -sine : sine;
}

template <class T>
CULPRIT_BODY T erfinv(T y) {
  const double target = std::abs(double{y});
  if (!(target < 1)) return target == 1 ? y * kInfinity<T> : kNan<T>;
  // Newton's method, from an estimate that is right at both ends.
  double x = std::sqrt(-std::log1p(-target * target) * kPi<double> / 4);
  for (int step = 0; step < 16; ++step) {
    const double excess = target < 0.5 ? std::erf(x) - target : (1 - target) - std::erfc(x);
    const double change = excess * std::sqrt(kPi<double>) / 2 * std::exp(x * x);
    x -= change;
    if (std::abs(change) <= 1e-15 * x) break;
  }
  return std::copysign(static_cast<T>(x), y);
}

template <class T>
CULPRIT_BODY T digamma(T argument) {
  double x = argument, result = 0;
  if (x == 0) return std::copysign(kInfinity<T>, -argument);
  if (x < 0) {
    if (x == std::floor(x)) return kNan<T>;
    result = -kPi<double> / std::tan(kPi<double> * (x - std::floor(x)));
    x = 1 - x;
  }
  for (; x < 12; x += 1) result -= 1 / x;
  const double z = 1 / (x * x);
  const double series = polynomial(z, 1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132, -691. / 32760);
  return static_cast<T>(result + std::log(x) - 0.5 / x - z * series);
}

template <class T>
CULPRIT_BODY T maximum(T a, T b) {
  return a != a ? a : greatest(a, b);
}

template <class T>
CULPRIT_BODY T minimum(T a, T b) {
  return a != a ? a : least(a, b);
}

template <class T>
CULPRIT_BODY T lerp(T from, T to, T weight) {
  return std::abs(weight) < T(0.5) ? from + weight * (to - from) : to - (to - from) * (1 - weight);
}

template <class T>
CULPRIT_BODY bool is_finite(T x) {
  return std::abs(x) < kInfinity<T>;
}

}  // namespace culprit::kernels::portable::math
