#include "kernels/cpu/map_shortcuts.h"

#include <numbers>

#include "kernels/portable/folds.h"
#include "kernels/portable/formulas.h"

namespace culprit::kernels::cpu {
namespace {

namespace math = portable::math;
using math::polynomial;
using portable::bits_as;
using portable::greatest;
using portable::least;

constexpr float kPi = math::kPi<float>, kHuge = 1e38F;

/// log(1 + e^-|x|), as 2 atanh(e / (2 + e)) by Taylor's series.
float softplus_excess(float x) {
  const float e = math::exp(-std::abs(x)), s = e / (2 + e);
  return s * polynomial(s * s, 2, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13);
}

float softplus(float x) { return greatest(0.F, x) + softplus_excess(x); }

/// tanh(softplus(x))
float mish_gate(float x) {
  const float e = math::exp(least(20.F, x)), grown = e * (e + 2);
  return grown / (grown + 2);
}

/// Taylor's series from the nearest whole number, where it is exact.
float exp2(float x) {
  const float power = std::nearbyint(x), rest = (x - power) * std::numbers::ln2_v<float>;
  return math::two_to(static_cast<std::int32_t>(power)) *
         polynomial(rest, 1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040);
}

/// To the base whose logarithm of 2 is `of_two`. The sum is a double, so that the base's powers come out
/// whole.
float logarithm(float x, double of_two) {
  const std::int32_t power = static_cast<std::int32_t>(bits_as<std::uint32_t>(x) - 0x3f3504f3U) >> 23;
  const double m = x * math::two_to(-power), s = (m - 1) / (m + 1);  // m is within sqrt(2) of 1.
  const double rest = s * polynomial(s * s, 2, 2. / 3, 2. / 5, 2. / 7, 2. / 9);
  return static_cast<float>((power + rest * std::numbers::log2e) * of_two);
}

/// Of a normal number, to about 1e-15.
double precise_log(double x) {
  const std::int64_t power = ((bits_as<std::uint64_t>(x) + 0x00095f6200000000U) >> 52) - 1023;
  const auto m = bits_as<double>(bits_as<std::uint64_t>(x) - (static_cast<std::uint64_t>(power) << 52));
  const double s = (m - 1) / (m + 1);  // m is within sqrt(2) of 1.
  return static_cast<std::int32_t>(power) * std::numbers::ln2 +
         s * polynomial(s * s, 2, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15, 2. / 17);
}

/// Of a base that is normal or 0. In double, so that a power that a float can hold comes out exact.
float power(float base, float exponent) {
  constexpr double kRounder = 0x1.8p52;
  const double y = exponent * precise_log(base), twos = (y * std::numbers::log2e + kRounder) - kRounder;
  const double rest = polynomial(y - twos * std::numbers::ln2, 1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120,
                                 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880);
  return base == 0 ? 0 : static_cast<float>(rest) * math::two_to(static_cast<std::int32_t>(twos));
}

/// Whether power() applies, and its result is a normal number or 0.
bool has_moderate_power(float base, float exponent) {
  const auto twos = static_cast<float>(std::abs((bits_as<std::int32_t>(base) >> 23) - 127) + 1);
  const bool is_normal = (base >= 0x1p-126F) & (base <= kHuge), is_zero = bits_as<std::int32_t>(base) == 0;
  return (is_normal & (std::abs(exponent) * twos <= 125)) | (is_zero & (exponent > 0) & (exponent <= 125));
}

/// Stirling's series at x + 8, less the factors between. In double, since the two nearly cancel around 1
/// and 2.
float log_gamma(double x) {
  const double z = x + 8, factors = x * (x + 1) * (x + 2) * (x + 3) * (x + 4) * (x + 5) * (x + 6) * (x + 7);
  const double series =
      polynomial(1 / (z * z), 1. / 12, -1. / 360, 1. / 1260, -1. / 1680, 1. / 1188, -691. / 360360) / z;
  const double result =
      (z - 0.5) * precise_log(z) - z + 0.91893853320467274178 + series - precise_log(factors);
  return static_cast<float>((x == 1) | (x == 2) ? 0 : result);
}

float sinh(float x) {
  const float grown = math::bounded_expm1(std::abs(x));
  return std::copysign(0.5F * (grown + grown / (grown + 1)), x);
}

float cosh(float x) {
  const float e = math::exp(std::abs(x));
  return 0.5F * (e + 1 / e);
}

float atanh(float x) { return std::copysign(0.5F * math::log1p(2 * std::abs(x) / (1 - std::abs(x))), x); }

/// Taylor's series, once the angle has been brought within an eighth of a half turn.
float atan2(float y, float x) {
  const float low = least(std::abs(x), std::abs(y)), high = greatest(std::abs(x), std::abs(y));
  const float turned = low > 0.41421356F * high ? 1 : 0;
  const float t = (low - turned * high) / (high == 0 ? 1 : high + turned * low);
  const float in_octant = turned * (kPi / 4) + t * polynomial(t * t, 1, -1. / 3, 1. / 5, -1. / 7, 1. / 9,
                                                              -1. / 11, 1. / 13, -1. / 15, 1. / 17);
  const float in_quadrant = std::abs(y) > std::abs(x) ? kPi / 2 - in_octant : in_octant;
  return std::copysign(bits_as<std::int32_t>(x) < 0 ? kPi - in_quadrant : in_quadrant, y);
}

/// The cosine for a sine, and the reverse.
float other_leg(float x) { return std::sqrt((1 - x) * (1 + x)); }

/// The polynomial is a least-squares fit of erfc(a) e^(a^2) / t.
float erfc(float x) {
  const float a = std::abs(x), t = 2 / (2 + a);
  const auto coarse = bits_as<float>(bits_as<std::uint32_t>(a) & 0xfffff000U);  // Its square is exact.
  const float tail = math::flushed_exp(-coarse * coarse) * math::flushed_exp((coarse - a) * (coarse + a)) *
                     t *
                     polynomial(t - 0.5F, 0.510791353, 0.68716089, 0.558944183, 0.145746529, -0.17207451,
                                -0.102998081, 0.0981588416, 0.0461047356, -0.0715605992, 0.0167851092);
  return x < 0 ? 2 - tail : tail;
}

/// The polynomials are least-squares fits of erfinv(y) / y.
float erfinv(float y) {
  const float w = -math::log((1 - y) * (1 + y));
  const float centre =
      polynomial(w - 2, 1.37721522, 0.249768159, -0.0019681912, -0.00169245718, 0.000215989663,
                 7.86827644e-06, -4.88945527e-06, 2.16154324e-07, 6.9001702e-08);
  const float tail = polynomial(std::sqrt(std::abs(w)) - 3, 2.8329768, 1.00167488, 0.00944544453,
                                -0.00763636513, 0.00568390545, -0.00359849407, 0.00149682657, -6.2303476e-05,
                                -0.000321543927, 0.000124645923);
  return y * (w < 4 ? centre : tail);
}

/// Rounded towards 0.
double quotient(float a, float b) { return static_cast<std::int32_t>(double{a} / b); }

/// Exact, since a double holds the product of a float and a quotient of 23 bits.
float fmod(float a, float b) { return std::copysign(static_cast<float>(a - quotient(a, b) * b), a); }

/// 1 if the quotient that is rounded down is less than the one that is rounded towards 0.
float borrow(float rest, float b) { return (rest != 0) & ((rest < 0) != (b < 0)) ? 1 : 0; }

auto up_to(float limit) {
  return [limit](float x) { return std::abs(x) <= limit; };
}

/// Applies `formula` if all operands are ones that it `holds_for`.
template <class Domain, class Formula>
bool attempt(const Block<float>& block, Domain holds_for, Formula formula) {
  bool holds = false;
  vectorized([=, &holds](auto) {
    const auto at = [&](Index i, auto function) {
      return portable::evaluate<float>(function, [&](int n) { return block.operands[n][i]; });
    };
    holds = portable::sum(Lanes(), block.count, [&](Index i) { return int{at(i, holds_for) == 0}; }) == 0;
    Lanes().each(holds ? block.count : 0, [&](Index i) { block.out[i] = at(i, formula); });
  });
  return holds;
}

}  // namespace

bool compute_by_shortcut(const Block<float>& block) {
  using enum MapOp;
  const float alpha = block.alpha, beta = block.beta;
  const auto angle = up_to(math::kModerateAngle), finite = up_to(kHuge);
  const auto both_finite = [](float a, float b) { return std::abs(a) + std::abs(b) <= kHuge; };
  const auto normal = [](float x) { return x >= 0x1p-126F && x <= kHuge; };
  const auto divisible = [](float a, float b) {
    return std::abs(b) <= kHuge && std::abs(a) * 0x1p-23F < std::abs(b);
  };
  switch (block.op) {
    case Sin: return attempt(block, angle, [](float x) { return math::moderate_sin(x, 0); });
    case Cos: return attempt(block, angle, [](float x) { return math::moderate_sin(x, 0.5); });
    case Tan:
      return attempt(block, angle,
                     [](float x) { return math::moderate_sin(x, 0) / math::moderate_sin(x, 0.5); });
    case Asin: return attempt(block, up_to(1), [](float x) { return atan2(x, other_leg(x)); });
    case Acos: return attempt(block, up_to(1), [](float x) { return atan2(other_leg(x), x); });
    case Atan: return attempt(block, finite, [](float x) { return atan2(x, 1); });
    case Atan2: return attempt(block, both_finite, [](float y, float x) { return atan2(y, x); });
    case Sinh: return attempt(block, up_to(80), [](float x) { return sinh(x); });
    case Cosh: return attempt(block, up_to(80), [](float x) { return cosh(x); });
    case Atanh: return attempt(block, up_to(1), [](float x) { return atanh(x); });
    case Exp2: return attempt(block, up_to(125), [](float x) { return exp2(x); });
    case Log2: return attempt(block, normal, [](float x) { return logarithm(x, 1); });
    case Log10:
      return attempt(block, normal,
                     [](float x) { return logarithm(x, std::numbers::ln2 / std::numbers::ln10); });
    case Erfc: return attempt(block, up_to(9), [](float x) { return erfc(x); });
    case Erfinv: return attempt(block, up_to(1 - 0x1p-24F), [](float x) { return erfinv(x); });
    case Lgamma:
      return attempt(
          block, [](float x) { return x > 0 && x <= 1e30F; }, [](float x) { return log_gamma(x); });
    case Hypot:
      return attempt(block, both_finite,
                     [](float a, float b) { return std::sqrt(double{a} * a + double{b} * b); });
    case Pow:  // The first is the slope of a reciprocal.
      return attempt(
                 block, [](float /*base*/, float exponent) { return exponent == -2; },
                 [](float x) { return 1 / (x * x); }) ||
             attempt(
                 block, [](float a, float b) { return has_moderate_power(a, b); },
                 [](float a, float b) { return power(a, b); });
    case Fmod: return attempt(block, divisible, [](float a, float b) { return fmod(a, b); });
    case Remainder:
      return attempt(block, divisible, [](float a, float b) {
        const float rest = fmod(a, b);
        return borrow(rest, b) == 0 ? rest : rest + b;
      });
    case FloorDiv:
      return attempt(block, divisible, [](float a, float b) {
        return std::copysign(static_cast<float>(quotient(a, b)), a * b) - borrow(fmod(a, b), b);
      });
    case NanToNum: return attempt(block, finite, [](float x) { return x; });
    case LogSigmoid: return attempt(block, finite, [](float x) { return -softplus(-x); });
    case LogAddExp:
      return attempt(block, both_finite,
                     [](float a, float b) { return greatest(a, b) + softplus_excess(a - b); });
    case Softplus:  // Under a higher threshold PyTorch's overflows, and so must this.
      return beta <= 80 && attempt(block, finite, [=](float x) {
               return x * alpha > beta ? x : softplus(x * alpha) / alpha;
             });
    case Mish: return attempt(block, finite, [](float x) { return x * mish_gate(x); });
    case MishBackward:
      return attempt(block, both_finite, [](float g, float x) {
        const float gate = mish_gate(x);
        return g * (gate + x * math::sigmoid(x) * (1 - gate * gate));
      });
    default: return false;
  }
}

}  // namespace culprit::kernels::cpu
