#include "engine/values/value.h"

#include <cmath>

#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/values/containers.h"
#include "engine/values/native.h"
#include "engine/values/tensor_protocol.h"
#include "engine/values/text.h"

namespace culprit::engine {

Value::Value(const Dims& dims) : Value(make_tuple({dims.begin(), dims.end()})) {
  object<Sequence>()->stands_for = "torch.Size";
}
Value::Value(const std::vector<Tensor>& tensors) : Value(make_tuple({tensors.begin(), tensors.end()})) {}
Value::Value(const Value&) = default;
Value::Value(Value&&) noexcept = default;
Value& Value::operator=(const Value&) = default;
Value& Value::operator=(Value&&) noexcept = default;

// Past some depth, objects wait for the outermost destructor, so that no nesting can overflow the stack.
Value::~Value() {
  constexpr int kDeepest = 50;
  thread_local int depth = 0;
  thread_local std::vector<std::shared_ptr<Object>>* waiting = nullptr;
  auto* object = std::get_if<std::shared_ptr<Object>>(&held_);
  if (object == nullptr || object->use_count() != 1) return;
  const Scoped deeper(depth, depth + 1);
  if (depth > kDeepest) {
    waiting->push_back(std::move(*object));
    return;
  }
  std::vector<std::shared_ptr<Object>> postponed;
  const Scoped collecting(waiting, depth == 1 ? &postponed : waiting);
  object->reset();
  while (!postponed.empty()) {
    const std::shared_ptr<Object> next = std::move(postponed.back());
    postponed.pop_back();
  }
}

const std::string* Value::text() const {
  const auto* text = get_if<std::shared_ptr<const std::string>>();
  return text ? text->get() : nullptr;
}

const Tensor& Value::tensor() const {
  if (!is_tensor()) wrong_type("Tensor", *this);
  return *get_if<Tensor>();
}

std::int64_t Value::integer() const {
  if (is_guess) ++context().guesses;
  if (const auto* whole = get_if<std::int64_t>()) return *whole;
  if (const auto* flag = get_if<bool>()) return *flag ? 1 : 0;
  check_not_huge(*this);
  if (!is_tensor() || tensor().is_floating()) wrong_type("int", *this);
  return static_cast<std::int64_t>(tensor().item());
}

double Value::number() const {
  if (is_guess) ++context().guesses;
  if (const auto* real = get_if<double>()) return *real;
  if (is_integer()) return static_cast<double>(integer());
  if (!is_tensor()) wrong_type("a number", *this);
  return tensor().item();
}

std::vector<Value> Value::elements() const {
  if (is_tensor()) return rows_of_tensor(tensor());
  if (text() != nullptr) return characters_of(*text());
  if (object() == nullptr) refuse("'{}' object is not iterable", type_name());
  return object()->elements();
}

bool Value::truth() const {
  if (is_tensor() && tensor().numel() != 1) {
    refuse("Boolean value of Tensor with {} values is ambiguous", tensor().numel());
  }
  if (is_number() || is_tensor()) return number() != 0;
  if (text() != nullptr) return !text()->empty();
  return object() != nullptr ? object()->length() != 0 : !is_none();
}

std::string Value::type_name() const {
  constexpr const char* kNames[] = {"NoneType", "ellipsis", "bool", "int", "float", "str", "dtype", "Tensor"};
  return object() != nullptr ? object()->type_name() : kNames[held_.index()];
}

bool Value::is(const Value& other) const {
  if (held_.index() != other.held_.index()) return false;
  if (is_tensor()) return tensor().is(other.tensor());
  if (is_integer()) return integer() == other.integer();
  if (is_number()) return number() == other.number();
  if (text() != nullptr) return *text() == *other.text();
  if (const auto* dtype = get_if<DType>()) return *dtype == *other.get_if<DType>();
  return object() == other.object();
}

void check_not_huge(const Value& value) {
  const auto* real = value.get_if<double>();
  if (real != nullptr && std::isfinite(*real) && std::abs(*real) >= 0x1p63) lacks("integers beyond 64 bits");
}

void Object::set_attribute(Symbol name, const Value& /*value*/) {
  lacks(fmt::format("setting `{}` on '{}' objects", name.text(), type_name()));
}
Value Object::call(
    Arguments /*arguments*/) {  // NOLINT(performance-unnecessary-value-param): overrides move it
  refuse("'{}' object is not callable", type_name());
}
Value Object::item(const Value& /*index*/) { refuse("'{}' object is not subscriptable", type_name()); }
void Object::set_item(const Value& /*index*/, const Value& /*value*/) {
  refuse("'{}' object does not support item assignment", type_name());
}
std::vector<Value> Object::elements() { refuse("'{}' object is not iterable", type_name()); }
void Object::enter() { refuse("'{}' object cannot be used in a `with` statement", type_name()); }

}  // namespace culprit::engine
