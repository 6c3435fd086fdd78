#include "kernels/cpu/activations.h"

#include <numbers>

#include "kernels/portable/formulas.h"

namespace culprit::kernels::cpu {
namespace {

using portable::bits_as;
using portable::math::polynomial;

/// e^x for x from -88, where it is 0, to 89, where it is infinite. It has no subnormals.
float short_exp(float x) {
  constexpr float kRounder = 0x1.8p23F + 127;  // The sum's last digits are then those of a float's exponent.
  const float shifted = x * std::numbers::log2e_v<float> + kRounder;
  const float power = shifted - kRounder;
  const float rest = x - power * 0.693359375F + power * 2.12194440e-4F;  // ln 2 in two parts
  return bits_as<float>(bits_as<std::uint32_t>(shifted) << 23) *
         polynomial(rest, 1, 0.999999707, 0.499991495, 0.166676362, 0.0418979311, 0.00829031476);
}

// For a negative floor and a positive ceiling. Each is one instruction on the bits, while for a comparison of
// floats the compiler computes both outcomes to the end. A NaN may be lost, so a formula must use x again.
float at_least(float floor, float x) {
  return bits_as<float>(std::min(bits_as<std::uint32_t>(x), bits_as<std::uint32_t>(floor)));
}
float at_most(float ceiling, float x) {
  return bits_as<float>(std::min(bits_as<std::int32_t>(x), bits_as<std::int32_t>(ceiling)));
}

/// 1 + e^-x
float inverse_sigmoid(float x) { return 1 + short_exp(at_most(89, at_least(-20, -x))); }

/// The normal distribution at x. One exponential serves both, by Abramowitz and Stegun's 26.2.17.
struct Normal {
  explicit Normal(float x) : density(short_exp(at_least(-88, -0.5F * x * x - 0.918938533F))) {
    const float t = 1 / (1 + 0.2316419F * std::abs(x));
    const float ratio = t * polynomial(t, 0.31938153, -0.356563782, 1.781477937, -1.821255978, 1.330274429);
    below = 0.5F + std::copysign(0.5F - density * ratio, x);  // The far tail rounds to 0, as in PyTorch.
  }
  float density, below;
};

template <class Formula>
bool apply(const Block<float>& block, Formula formula) {
  vectorized([&block, formula](auto) {
    float* out = block.out;
    const float* const operands[] = {block.operands[0], block.operands[1]};
    Lanes().each(block.count, [&](Index i) {
      out[i] = portable::evaluate<float>(formula, [&](int n) { return operands[n][i]; });
    });
  });
  return true;
}

}  // namespace

bool compute_activation(const Block<float>& block) {
  switch (block.op) {
    case MapOp::Silu: return apply(block, [](float x) { return x / inverse_sigmoid(x); });
    case MapOp::SiluBackward:
      return apply(block, [](float g, float x) {
        const float gate = 1 / inverse_sigmoid(x);
        return g * gate * (1 + x * (1 - gate));
      });
    case MapOp::Gelu: return apply(block, [](float x) { return x * Normal(x).below; });
    case MapOp::GeluBackward:
      return apply(block, [](float g, float x) {
        const Normal at(x);
        return g * (at.below + x * at.density);
      });
    case MapOp::Clamp: {  // As hardtanh and relu6 are. Bounds that are numbers need one look for NaN in all.
      const float low = *block.operands[1], high = *block.operands[2];
      return block.ends_in_numbers && !std::isunordered(low, high) &&
             apply(block, [=](float x) { return portable::least(high, portable::greatest(low, x)); });
    }
    default: return false;
  }
}

}  // namespace culprit::kernels::cpu
