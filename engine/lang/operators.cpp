#include "engine/lang/operators.h"

#include <algorithm>
#include <compare>

#include "base/interrupt.h"
#include "engine/lang/numbers.h"
#include "engine/lang/strings.h"
#include "engine/ops/op.h"
#include "engine/tensor/errors.h"
#include "engine/values/containers.h"
#include "engine/values/equality.h"
#include "engine/values/nesting.h"

namespace culprit::engine {
namespace {

using ast::BinaryOp;
using ast::CompareOp;

const Op& tensor_op(BinaryOp binary) {
  static const Symbol names[] = {"add", "sub",    "mul",         "div",        "floor_divide", "remainder",
                                 "pow", "matmul", "bitwise_and", "bitwise_or", "bitwise_xor"};
  return op(names[static_cast<int>(binary)]);
}

/// Whether Python has operators for it that culprit does not: a set, a container of modules, or a type.
bool has_more_operators(const Value& value) {
  if (value.object<Sequence>() != nullptr || value.object<Dict>() != nullptr) return is_set_like(value);
  return value.object() != nullptr && (value.object()->length() || value.object<NativeFunction>() != nullptr);
}

bool is_ndarray(const Value& value) { return value.is_tensor() && value.tensor()->is_ndarray; }

[[noreturn]] void unsupported(BinaryOp op, const Value& left, const Value& right) {
  constexpr const char* kSigns[] = {"+", "-", "*", "/", "//", "%", "**", "@", "&", "|", "^"};
  const std::string operands =
      fmt::format("{}: '{}' and '{}'", kSigns[static_cast<int>(op)], left.type_name(), right.type_name());
  const bool has_tensor = left.is_tensor() || right.is_tensor();
  if (has_tensor ? is_ndarray(left) || is_ndarray(right)
                 : has_more_operators(left) || has_more_operators(right))
    lacks("the operator " + operands);
  refuse("unsupported operand types for {}", operands);
}

template <class Items>
Items repeated(const Items& items, std::int64_t times) {
  check_length(static_cast<double>(times) * static_cast<double>(items.size()));
  Items all;
  for (std::int64_t i = 0; i < times && !items.empty(); ++i)
    all.insert(all.end(), items.begin(), items.end());
  return all;
}

template <class Items>
Items joined(Items first, const Items& second) {
  check_length(static_cast<double>(first.size() + second.size()));
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::optional<Value> repeat(const Value& items, const Value& times) {
  const bool is_count = times.is_integer() ||
                        (times.is_tensor() && !times.tensor().is_floating() && times.tensor().numel() == 1);
  if (!is_count) return std::nullopt;
  if (items.text() != nullptr) return repeated(*items.text(), times.integer());
  const auto* sequence = items.object<Sequence>();
  if (sequence == nullptr) return std::nullopt;
  return std::make_shared<Sequence>(repeated(sequence->items, times.integer()), sequence->is_list);
}

std::optional<Value> on_containers(BinaryOp op, const Value& left, const Value& right) {
  if (op == BinaryOp::Mul)
    return left.is_number() || left.is_tensor() ? repeat(right, left) : repeat(left, right);
  if (op == BinaryOp::Mod && left.text() != nullptr) return percent_format(*left.text(), right);
  if (op == BinaryOp::Add && left.text() != nullptr && right.text() != nullptr)
    return joined(*left.text(), *right.text());
  const auto *first = left.object<Sequence>(), *second = right.object<Sequence>();
  if (op == BinaryOp::Add && first != nullptr && second != nullptr)
    return std::make_shared<Sequence>(joined(first->items, second->items), first->is_list);
  if (op == BinaryOp::BitOr && left.object<Dict>() != nullptr && right.object<Dict>() != nullptr)
    return make_dict(joined(entries_of(left), entries_of(right)));
  return std::nullopt;
}

std::partial_ordering order_of(const Value& left, const Value& right) {
  if (left.is_integer() && right.is_integer()) return left.integer() <=> right.integer();
  if (left.text() != nullptr && right.text() != nullptr) return *left.text() <=> *right.text();
  const auto *first = left.object<Sequence>(), *second = right.object<Sequence>();
  if (first == nullptr || second == nullptr) return left.number() <=> right.number();
  if (is_set_like(left)) lacks("the order of sets");
  const NestingGuard guard;
  const auto [a, b] = std::ranges::mismatch(first->items, second->items, same_or_equal);
  if (a != first->items.end() && b != second->items.end()) return order_of(*a, *b);
  return first->items.size() <=> second->items.size();
}

bool contains(const Value& container, const Value& item) {
  if (container.text() != nullptr)
    return container.text()->find(from_value<std::string>(item)) != std::string::npos;
  if (auto* dict = container.object<Dict>()) return dict->find(item) != nullptr;
  if (container.is_tensor()) return op("any")(apply(CompareOp::Eq, container, item)).truth();
  return std::ranges::any_of(container.elements(),
                             [&](const Value& element) { return same_or_equal(element, item); });
}

}  // namespace

Value apply(ast::UnaryOp unary, const Value& operand) {
  static const Symbol negate("neg"), invert("bitwise_not");
  switch (unary) {
    case ast::UnaryOp::Not: return !operand.truth();
    case ast::UnaryOp::Plus: return operand.is_integer() ? Value(operand.integer()) : operand;
    case ast::UnaryOp::Invert: return operand.is_tensor() ? op(invert)(operand) : Value(~operand.integer());
    case ast::UnaryOp::Negate: break;
  }
  if (operand.is_tensor()) return op(negate)(operand);
  return operand.is_integer() ? apply(BinaryOp::Sub, 0, operand) : Value(-operand.number());
}

Value apply(BinaryOp op, const Value& left, const Value& right) {
  check_interrupt();
  if (on_tensors(left, right)) return tensor_op(op)(left, right);
  std::optional<Value> result =
      left.is_number() && right.is_number() ? on_numbers(op, left, right) : on_containers(op, left, right);
  if (!result) unsupported(op, left, right);
  return std::move(*result);
}

Value apply_augmented(BinaryOp op, const Value& left, const Value& right) {
  if (left.is_tensor() && is_operand(right) && op != BinaryOp::MatMul)
    return tensor_op(op).call_in_place({{left, right}});
  auto* list = left.object<Sequence>();
  if (auto* dict = left.object<Dict>(); dict != nullptr && op == BinaryOp::BitOr) {
    dict->update(entries_of(right));
  } else if (list != nullptr && list->is_list && op == BinaryOp::Add) {
    for (const Value& item : right.elements()) list->items.push_back(item);
    check_length(static_cast<double>(list->items.size()));
  } else if (list != nullptr && list->is_list && op == BinaryOp::Mul) {
    list->items = apply(op, left, right).elements();
  } else {
    return apply(op, left, right);
  }
  return left;
}

Value apply(CompareOp compare, const Value& left, const Value& right) {
  static const Symbol names[] = {"eq", "ne", "lt", "le", "gt", "ge"};
  if (compare <= CompareOp::Ge && on_tensors(left, right))
    return op(names[static_cast<int>(compare)])(left, right);
  if (compare <= CompareOp::Ge && is_ndarray(left) && right.object<Sequence>() != nullptr)
    lacks("the comparison of an array with a list");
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

}  // namespace culprit::engine
