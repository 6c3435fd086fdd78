#include "engine/values/equality.h"

#include <algorithm>

#include "base/interrupt.h"
#include "engine/values/containers.h"
#include "engine/values/nesting.h"
#include "engine/values/tensor_protocol.h"

namespace culprit::engine {
namespace {

bool equal_dicts(const Dict& left, Dict& right) {
  const NestingGuard guard;
  return left.length() == right.length() && std::ranges::all_of(left.entries(), [&](const auto& entry) {
           const Value* other = right.find(entry.first);
           return other != nullptr && same_or_equal(entry.second, *other);
         });
}

}  // namespace

bool equal(const Value& left, const Value& right) {
  if (on_tensors(left, right)) return tensor_equals(left, right);
  if (left.is_integer() && right.is_integer()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.object<Dict>() != nullptr && right.object<Dict>() != nullptr)
    return equal_dicts(*left.object<Dict>(), *right.object<Dict>());
  const auto *first = left.object<Sequence>(), *second = right.object<Sequence>();
  if (first == nullptr || second == nullptr) return left.is(right);
  const NestingGuard guard;
  if (first->is_list != second->is_list || (first->is_list && first->stands_for != second->stands_for))
    return false;
  if (is_set_like(left)) return std::ranges::is_permutation(first->items, second->items, same_or_equal);
  return std::ranges::equal(first->items, second->items, same_or_equal);
}

bool same_or_equal(const Value& left, const Value& right) {
  check_interrupt();
  return left.is(right) || equal(left, right);
}

bool is_set_like(const Value& value) {
  const auto* sequence = value.object<Sequence>();
  return sequence != nullptr && (sequence->stands_for == "dict_keys" || sequence->stands_for == "dict_items");
}

bool is_operand(const Value& value) { return value.is_tensor() || value.is_number(); }

bool on_tensors(const Value& left, const Value& right) {
  return (left.is_tensor() || right.is_tensor()) && is_operand(left) && is_operand(right);
}

}  // namespace culprit::engine
