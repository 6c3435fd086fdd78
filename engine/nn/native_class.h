#pragma once

#include <functional>

#include "engine/values/namespace.h"

namespace culprit::engine {

/// A constructor's arguments by name, with the defaults filled in.
using NamedArguments = std::vector<std::pair<Symbol, Value>>;

/// A class that is built from a row of a table, as layers, optimizers and schedulers are.
class NativeClass : public NativeFunction {
 public:
  using Build = std::function<Value(const NamedArguments&)>;

  /// Adds the class to `home`, under the name in its signature.
  static NativeClass& add(Namespace& home, std::string_view signature, Build build);

  NativeClass(std::string_view signature, Build build);

  std::string type_name() const override { return std::string(native.signature().name()); }
  std::optional<Value> attribute(Symbol name) override;
  Value call(Arguments arguments) override;

  /// Functions of the class itself, such as `Embedding.from_pretrained`.
  std::vector<Native> statics;

 private:
  Build build_;
};

}  // namespace culprit::engine
