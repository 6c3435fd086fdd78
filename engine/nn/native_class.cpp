#include "engine/nn/native_class.h"

#include "engine/values/containers.h"

namespace culprit::engine {

NativeClass& NativeClass::add(Namespace& home, std::string_view signature, Build build) {
  const auto made = std::make_shared<NativeClass>(signature, std::move(build));
  home.add(made->native.signature().name(), made);
  return *made;
}

// The function only binds the arguments, and call() builds from them.
NativeClass::NativeClass(std::string_view signature, Build build)
    : NativeFunction({signature,
                      [](std::span<const Value> bound) {
                        return make_tuple({bound.begin(), bound.end()});
                      }}),
      build_(std::move(build)) {}

std::optional<Value> NativeClass::attribute(Symbol name) {
  for (const Native& function : statics) {
    if (function.signature().name() == name.text()) return std::make_shared<NativeFunction>(function);
  }
  return std::nullopt;
}

Value NativeClass::call(Arguments arguments) {
  const std::vector<Value> values = native(std::move(arguments)).elements();
  NamedArguments named;
  for (const Symbol name : native.signature().parameter_names())
    named.emplace_back(name, values[named.size()]);
  return build_(named);
}

}  // namespace culprit::engine
