#include "engine/lang/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>

#include "engine/lang/containers.h"
#include "engine/lang/nesting.h"
#include "engine/ops/op.h"
#include "engine/tensor/errors.h"

namespace culprit::engine {
namespace {

using ast::BinaryOp;
using ast::CompareOp;

const Op& tensor_op(BinaryOp binary) {
  static const Symbol names[] = {"add", "sub",    "mul",         "div",        "floor_divide", "remainder",
                                 "pow", "matmul", "bitwise_and", "bitwise_or", "bitwise_xor"};
  return op(names[static_cast<int>(binary)]);
}

[[noreturn]] void unsupported(BinaryOp op, const Value& left, const Value& right) {
  constexpr const char* kSigns[] = {"+", "-", "*", "/", "//", "%", "**", "@", "&", "|", "^"};
  refuse("unsupported operand types for {}: '{}' and '{}'", kSigns[static_cast<int>(op)], left.type_name(),
         right.type_name());
}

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

Value on_numbers(BinaryOp op, const Value& left, const Value& right) {
  const double a = left.number(), b = right.number();
  if (b == 0 && (op == BinaryOp::Div || op == BinaryOp::FloorDiv || op == BinaryOp::Mod))
    refuse("division by zero");
  if (left.is_integer() && right.is_integer()) {
    if (const auto whole = on_integers(op, left.integer(), right.integer())) return *whole;
  }
  switch (op) {
    case BinaryOp::Add: return a + b;
    case BinaryOp::Sub: return a - b;
    case BinaryOp::Mul: return a * b;
    case BinaryOp::Div: return a / b;
    case BinaryOp::FloorDiv: return std::floor(a / b);
    case BinaryOp::Mod: return a - std::floor(a / b) * b;
    case BinaryOp::Pow: return std::pow(a, b);
    default: unsupported(op, left, right);
  }
}

Value repeat(const Sequence& sequence, std::int64_t times) {
  check_length(static_cast<double>(times) * static_cast<double>(sequence.items.size()));
  std::vector<Value> items;
  for (std::int64_t i = 0; i < times && !sequence.items.empty(); ++i) {
    items.insert(items.end(), sequence.items.begin(), sequence.items.end());
  }
  return std::make_shared<Sequence>(std::move(items), sequence.is_list);
}

std::partial_ordering order_of(const Value& left, const Value& right) {
  if (left.is_integer() && right.is_integer()) return left.integer() <=> right.integer();
  if (left.text() != nullptr && right.text() != nullptr) return *left.text() <=> *right.text();
  return left.number() <=> right.number();
}

bool contains(const Value& container, const Value& item) {
  if (container.text() != nullptr)
    return container.text()->find(from_value<std::string>(item)) != std::string::npos;
  if (auto* dict = container.object<Dict>()) return dict->find(item) != nullptr;
  if (container.is_tensor()) return op("any")(apply(CompareOp::Eq, container, item)).truth();
  return std::ranges::any_of(container.elements(),
                             [&](const Value& element) { return element.is(item) || equal(element, item); });
}

bool is_operand(const Value& value) { return value.is_tensor() || value.is_number(); }

bool on_tensors(const Value& left, const Value& right) {
  return (left.is_tensor() || right.is_tensor()) && is_operand(left) && is_operand(right);
}

}  // namespace

Value apply(ast::UnaryOp unary, const Value& operand) {
  static const Symbol negate("neg"), invert("bitwise_not");
  switch (unary) {
    case ast::UnaryOp::Not: return !operand.truth();
    case ast::UnaryOp::Plus: return operand;
    case ast::UnaryOp::Invert: return operand.is_tensor() ? op(invert)(operand) : Value(~operand.integer());
    case ast::UnaryOp::Negate: break;
  }
  if (operand.is_tensor()) return op(negate)(operand);
  return operand.is_integer() ? on_numbers(BinaryOp::Sub, 0, operand) : Value(-operand.number());
}

Value apply(BinaryOp op, const Value& left, const Value& right) {
  if (on_tensors(left, right)) return tensor_op(op)(left, right);
  if (left.is_number() && right.is_number()) return on_numbers(op, left, right);
  const auto* first = left.object<Sequence>();
  const auto* second = right.object<Sequence>();
  if (op == BinaryOp::Add && left.text() != nullptr && right.text() != nullptr)
    return *left.text() + *right.text();
  if (op == BinaryOp::Add && first != nullptr && second != nullptr) {
    std::vector<Value> items = first->items;
    items.insert(items.end(), second->items.begin(), second->items.end());
    check_length(static_cast<double>(items.size()));
    return std::make_shared<Sequence>(std::move(items), first->is_list);
  }
  if (op == BinaryOp::Mul && first != nullptr && right.is_integer()) return repeat(*first, right.integer());
  if (op == BinaryOp::Mul && second != nullptr && left.is_integer()) return repeat(*second, left.integer());
  unsupported(op, left, right);
}

Value apply_augmented(BinaryOp op, const Value& left, const Value& right) {
  if (left.is_tensor() && is_operand(right) && op != BinaryOp::MatMul)
    return tensor_op(op).call_in_place({{left, right}});
  auto* list = left.object<Sequence>();
  if (list == nullptr || !list->is_list || op != BinaryOp::Add) return apply(op, left, right);
  for (const Value& item : right.elements()) list->items.push_back(item);
  check_length(static_cast<double>(list->items.size()));
  return left;
}

Value apply(CompareOp compare, const Value& left, const Value& right) {
  static const Symbol names[] = {"eq", "ne", "lt", "le", "gt", "ge"};
  if (compare <= CompareOp::Ge && on_tensors(left, right))
    return op(names[static_cast<int>(compare)])(left, right);
  switch (compare) {
    case CompareOp::Eq: return equal(left, right);
    case CompareOp::Ne: return !equal(left, right);
    case CompareOp::Lt: return std::is_lt(order_of(left, right));
    case CompareOp::Le: return std::is_lteq(order_of(left, right));
    case CompareOp::Gt: return std::is_gt(order_of(left, right));
    case CompareOp::Ge: return std::is_gteq(order_of(left, right));
    case CompareOp::Is: return left.is(right);
    case CompareOp::IsNot: return !left.is(right);
    case CompareOp::In: return contains(right, left);
    case CompareOp::NotIn: break;
  }
  return !contains(right, left);
}

bool equal(const Value& left, const Value& right) {
  if (on_tensors(left, right)) return apply(CompareOp::Eq, left, right).truth();
  if (left.is_number() && right.is_number()) return std::is_eq(order_of(left, right));
  const auto* first = left.object<Sequence>();
  const auto* second = right.object<Sequence>();
  if (first == nullptr || second == nullptr) return left.is(right);
  const NestingGuard guard;
  return first->is_list == second->is_list && std::ranges::equal(first->items, second->items, equal);
}

}  // namespace culprit::engine
