#include "engine/lang/numbers.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "engine/ops/op.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/observer.h"
#include "engine/values/text.h"

namespace culprit::engine {
namespace {

using ast::BinaryOp;

/// Nothing where the result is not an integer that fits, and so is computed as a float.
std::optional<std::int64_t> on_integers(BinaryOp op, std::int64_t a, std::int64_t b) {
  std::int64_t result = 1;
  const auto unless = [&](bool overflowed) { return overflowed ? std::nullopt : std::optional(result); };
  const auto rounds_wrong_way = [&] { return a % b != 0 && (a < 0) != (b < 0); };
  switch (op) {
    case BinaryOp::Add: return unless(__builtin_add_overflow(a, b, &result));
    case BinaryOp::Sub: return unless(__builtin_sub_overflow(a, b, &result));
    case BinaryOp::Mul: return unless(__builtin_mul_overflow(a, b, &result));
    case BinaryOp::FloorDiv:
      return b == -1 ? on_integers(BinaryOp::Sub, 0, a) : a / b - (rounds_wrong_way() ? 1 : 0);
    case BinaryOp::Mod: return b == -1 ? 0 : a % b + (rounds_wrong_way() ? b : 0);
    case BinaryOp::BitAnd: return a & b;
    case BinaryOp::BitOr: return a | b;
    case BinaryOp::BitXor: return a ^ b;
    case BinaryOp::Pow:
      if (b < 0) return std::nullopt;
      for (; b > 0; b /= 2) {
        if (b % 2 == 1 && __builtin_mul_overflow(result, a, &result)) return std::nullopt;
        if (b > 1 && __builtin_mul_overflow(a, a, &a)) return std::nullopt;
      }
      return result;
    default: return std::nullopt;
  }
}

/// With the divisor's sign.
double floored_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double real_power(const Value& base, double exponent) {
  if (base.number() == 0 && exponent < 0)
    return outside_domain(base, "0.0 cannot be raised to a negative power");
  if (base.number() < 0 && std::floor(exponent) < exponent && !base.is_guess) lacks("complex numbers");
  return std::pow(base.number(), exponent);
}

template <class Number>
Number parse_number(const Value& value, std::string_view type) {
  std::string text = *value.text();
  constexpr std::string_view kSpace = " \t\n\r\f\v";
  text.erase(text.find_last_not_of(kSpace) + 1).erase(0, text.find_first_not_of(kSpace));
  std::erase(text, '_');
  if (text.starts_with('+')) text.erase(0, 1);
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc::result_out_of_range) lacks(fmt::format("a {} as large or small as {}", type, text));
  if (error != std::errc() || end != text.data() + text.size())
    refuse("could not convert string to {}: {}", type, repr(value));
  return number;
}

}  // namespace

std::optional<Value> on_numbers(BinaryOp op, const Value& left, const Value& right) {
  const double a = left.number(), b = right.number();
  const bool is_bitwise = op == BinaryOp::BitAnd || op == BinaryOp::BitOr || op == BinaryOp::BitXor;
  if (b == 0 && (op == BinaryOp::Div || op == BinaryOp::FloorDiv || op == BinaryOp::Mod))
    return outside_domain(right, "division by zero");
  if (left.is_integer() && right.is_integer()) {
    const bool stays_bool = is_bitwise && left.get_if<bool>() != nullptr && right.get_if<bool>() != nullptr;
    if (const auto whole = on_integers(op, left.integer(), right.integer()))
      return stays_bool ? Value(*whole != 0) : Value(*whole);
  }
  if (is_bitwise || op == BinaryOp::FloorDiv || op == BinaryOp::Mod) check_not_huge(left);
  if (is_bitwise) check_not_huge(right);
  switch (op) {
    case BinaryOp::Add: return a + b;
    case BinaryOp::Sub: return a - b;
    case BinaryOp::Mul: return a * b;
    case BinaryOp::Div: return a / b;
    case BinaryOp::FloorDiv: return std::round((a - floored_remainder(a, b)) / b);
    case BinaryOp::Mod: return floored_remainder(a, b);
    case BinaryOp::Pow: return real_power(left, b);
    default: return std::nullopt;
  }
}

std::int64_t to_int(const Value& value) {
  if (value.is_integer()) return value.integer();
  if (value.text() != nullptr) return parse_number<std::int64_t>(value, "int");
  const double number = to_float(value);
  check_not_huge(number);
  if (std::isfinite(number)) return static_cast<std::int64_t>(number);
  return static_cast<std::int64_t>(
      outside_domain(value, fmt::format("cannot convert float {} to integer", number)));
}

double to_float(const Value& value) {
  if (value.is_tensor()) return op("item")(value).number();
  return value.text() != nullptr ? parse_number<double>(value, "float") : value.number();
}

Value round_number(const Value& value, std::optional<std::int64_t> digits) {
  constexpr std::int64_t kMostDigits = 308;
  if (value.is_integer() && digits.value_or(0) >= 0) return value.integer();
  const double number = value.number();
  if (!digits) return to_int(std::nearbyint(number));
  const std::int64_t places = std::clamp(*digits, -kMostDigits, kMostDigits);
  // Through decimal digits, because scaling by a power of ten rounds too.
  if (places >= 0) return to_float(fmt::format("{:.{}f}", number, places));
  const double unit = std::pow(10.0, -places), rounded = std::nearbyint(number / unit) * unit;
  return value.is_integer() ? Value(to_int(rounded)) : Value(rounded);
}

double outside_domain(const Value& operand, std::string_view message) {
  if (!operand.is_guess) refuse("{}", message);
  context().notify(&Observer::on_guess, "computes with a value that depends on floats");
  return 1;
}

}  // namespace culprit::engine
