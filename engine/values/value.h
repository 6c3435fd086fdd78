// The values of the config language.
#pragma once

#include <concepts>
#include <string>
#include <variant>

#include "engine/tensor/tensor.h"

namespace culprit::engine {

class Object;
class Snapshot;

class Value {
 public:
  struct None {};
  struct Ellipsis {};

  Value() = default;
  Value(Ellipsis value) : held_(value) {}
  /// A template, so that no pointer turns into a bool.
  template <std::integral T>
  Value(T value) : held_(static_cast<std::conditional_t<std::same_as<T, bool>, bool, std::int64_t>>(value)) {}
  Value(double value) : held_(value) {}
  Value(std::string text) : held_(std::make_shared<const std::string>(std::move(text))) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(DType dtype) : held_(dtype) {}
  /// An undefined tensor is None.
  Value(Tensor tensor) {
    if (tensor) held_ = std::move(tensor);
  }
  template <std::derived_from<Object> T>
  Value(std::shared_ptr<T> object) {
    if (object) held_ = std::shared_ptr<Object>(std::move(object));
  }
  Value(const Dims& dims);                    ///< A tuple.
  Value(const std::vector<Tensor>& tensors);  ///< A tuple.

  // Out of line, because the variant's copies would otherwise be compiled into every op.
  Value(const Value&);
  Value(Value&&) noexcept;
  Value& operator=(const Value&);
  Value& operator=(Value&&) noexcept;
  ~Value();

  /// T is None, Ellipsis, bool, std::int64_t, double, DType or Tensor. Null if it holds something else.
  template <class T>
  const T* get_if() const {
    return std::get_if<T>(&held_);
  }
  const std::string* text() const;
  template <std::derived_from<Object> T = Object>
  T* object() const {
    const auto* object = get_if<std::shared_ptr<Object>>();
    return object ? dynamic_cast<T*>(object->get()) : nullptr;
  }

  bool is_none() const { return get_if<None>() != nullptr; }
  bool is_tensor() const { return get_if<Tensor>() != nullptr; }
  bool is_integer() const { return get_if<std::int64_t>() || get_if<bool>(); }
  bool is_number() const { return is_integer() || get_if<double>(); }

  /// These throw OpError for a value of another type. A tensor of one element counts as a number.
  const Tensor& tensor() const;
  std::int64_t integer() const;
  double number() const;
  /// What a `for` loop would go through.
  std::vector<Value> elements() const;
  bool truth() const;

  std::string type_name() const;
  /// Python's `is`.
  bool is(const Value& other) const;

  /// Set on a number that a shapes-only run made up, or computed from one. Reading it counts as a guess.
  bool is_guess = false;

 private:
  std::variant<None, Ellipsis, bool, std::int64_t, double, std::shared_ptr<const std::string>, DType, Tensor,
               std::shared_ptr<Object>>
      held_;
};

/// For what needs an exact int: throws InputError for a float that may be one that outgrew 64 bits.
void check_not_huge(const Value& value);

/// The arguments of a call, as written.
struct Arguments {
  std::vector<Value> positional;
  std::vector<std::pair<Symbol, Value>> keywords;
};

class Native;

/// Everything that is not a number, a text or a tensor. What a type does not support throws.
class Object : public std::enable_shared_from_this<Object> {
 public:
  virtual ~Object() = default;

  virtual std::string type_name() const = 0;

  virtual std::optional<Value> attribute(Symbol /*name*/) { return std::nullopt; }
  virtual void set_attribute(Symbol name, const Value& value);
  /// A method, whose first parameter is the object. Looked up after `attribute`.
  virtual const Native* method(Symbol /*name*/) const { return nullptr; }
  /// Its attributes and methods, for offering the nearest spelling.
  virtual std::vector<std::string> member_names() const { return {}; }

  virtual Value call(Arguments arguments);
  virtual Value item(const Value& index);
  virtual void set_item(const Value& index, const Value& value);
  virtual std::vector<Value> elements();
  /// `len()`, if it is a container.
  virtual std::optional<std::int64_t> length() const { return std::nullopt; }

  /// For `with`.
  virtual void enter();
  virtual void leave() {}

  /// Hands over every member that a step can change, and every value that it holds.
  virtual void keep(Snapshot& /*snapshot*/) {}
};

}  // namespace culprit::engine
