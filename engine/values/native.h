// C++ functions that a config can call.
#pragma once

#include <string_view>
#include <utility>

#include "engine/values/value.h"

namespace culprit::engine {

[[noreturn]] void wrong_type(std::string_view expected, const Value& value);

/// One integer, or a sequence of them. Sequences nested once are flattened, so `*size` takes both
/// `view(2, 3)` and `view((2, 3))`.
Dims to_dims(const Value& value);

namespace detail {
template <class T, template <class...> class Template>
inline constexpr bool kIs = false;
template <template <class...> class Template, class... Parameters>
inline constexpr bool kIs<Template<Parameters...>, Template> = true;
}  // namespace detail

/// A value as the C++ type T: Value, Tensor, bool, std::int64_t, double, std::string, DType, Dims, a class
/// derived from Object (by reference), or a std::optional or std::vector of these. Throws OpError.
template <class T>
decltype(auto) from_value(const Value& value) {
  if constexpr (std::same_as<T, Value>) {
    return (value);
  } else if constexpr (std::same_as<T, Tensor>) {
    return value.tensor();
  } else if constexpr (std::same_as<T, bool>) {
    return value.truth();
  } else if constexpr (std::same_as<T, std::int64_t>) {
    return value.integer();
  } else if constexpr (std::same_as<T, double>) {
    return value.number();
  } else if constexpr (std::same_as<T, Dims>) {
    return to_dims(value);
  } else if constexpr (std::same_as<T, std::string>) {
    if (value.text() == nullptr) wrong_type("str", value);
    return *value.text();
  } else if constexpr (std::same_as<T, DType>) {
    if (value.get_if<DType>() == nullptr) wrong_type("torch.dtype", value);
    return *value.get_if<DType>();
  } else if constexpr (detail::kIs<T, std::optional>) {
    return value.is_none() ? T() : T(from_value<typename T::value_type>(value));
  } else if constexpr (detail::kIs<T, std::vector>) {
    T items;
    for (const Value& item : value.elements()) items.push_back(from_value<typename T::value_type>(item));
    return items;
  } else {
    T* object = value.object<T>();
    if (object == nullptr) wrong_type("another kind of object", value);
    return *object;
  }
}

/// A signature as Python writes one: "softmax(input, dim=None, *, dtype=None)". Defaults are literals or
/// tuples of them. `*name` gathers the remaining positional arguments in a tuple, and `**name` the
/// remaining keywords in a dict. "dim|axis" gives a parameter a second name. "..." ends the
/// positional parameters where Python has more of them, which culprit lacks.
class Signature {
 public:
  /// The text must outlive it. It is parsed on first use, so that start-up pays for nothing unused.
  explicit Signature(std::string_view text) : text_(text) {}

  std::string_view text() const { return text_; }
  std::string_view name() const { return text_.substr(0, text_.find('(')); }
  std::vector<Symbol> parameter_names() const;
  /// The parameter that a keyword names.
  std::optional<std::size_t> index_of(Symbol keyword) const;
  /// Throws InputError unless a call may use this keyword.
  void check_keyword(Symbol keyword) const;

  /// One value for each parameter. An unknown keyword is an InputError, and a wrong count an OpError.
  std::vector<Value> bind(Arguments arguments) const;

 private:
  struct Parsed;
  const Parsed& parsed() const;

  std::string_view text_;
  mutable std::shared_ptr<const Parsed> parsed_;
};

/// A function, or a lambda without captures, with one C++ parameter for each in its signature. It returns
/// nothing or anything that makes a Value. One that takes a `std::span<const Value>` gets them all in that.
class Native {
 public:
  template <class Function>
  Native(std::string_view signature, Function function) : Native(Signature(signature), +function) {}

  const Signature& signature() const { return signature_; }

  Value operator()(Arguments arguments) const { return invoke(signature_.bind(std::move(arguments))); }
  Value invoke(std::span<const Value> bound) const { return invoke_(function_, bound); }

 private:
  using Erased = void (*)();

  template <class Result, class... Parameters>
  Native(Signature signature, Result (*function)(Parameters...))
      : signature_(std::move(signature)),
        function_(reinterpret_cast<Erased>(function)),
        invoke_(&convert_and_call<Result, Parameters...>) {}

  template <class Result, class... Parameters>
  static Value convert_and_call(Erased erased, std::span<const Value> bound) {
    const auto function = reinterpret_cast<Result (*)(Parameters...)>(erased);
    const auto call = [&]<std::size_t... I>(std::index_sequence<I...>) {
      if constexpr ((std::same_as<Parameters, std::span<const Value>> || ...)) {
        return function(bound);
      } else {
        check_arity(sizeof...(I), bound.size());
        return function(from_value<std::remove_cvref_t<Parameters>>(bound[I])...);
      }
    };
    if constexpr (std::is_void_v<Result>) {
      call(std::index_sequence_for<Parameters...>());
      return {};
    } else {
      return call(std::index_sequence_for<Parameters...>());
    }
  }

  static void check_arity(std::size_t parameters, std::size_t values);

  Signature signature_;
  Erased function_;
  Value (*invoke_)(Erased, std::span<const Value>);
};

/// A type's methods, for Object::method and Object::member_names.
class Methods {
 public:
  Methods(std::initializer_list<Native> methods);

  const Native* find(Symbol name) const;
  std::vector<std::string> names() const;

 private:
  std::vector<std::pair<Symbol, Native>> methods_;
};

/// A Native as a value. As a class, such as `Linear`, it is what `isinstance` compares names with.
class NativeFunction : public Object {
 public:
  explicit NativeFunction(Native native) : native(std::move(native)) {}

  std::string type_name() const override { return "function"; }
  Value call(Arguments arguments) override { return native(std::move(arguments)); }

  Native native;
};

}  // namespace culprit::engine
