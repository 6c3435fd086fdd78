#include "engine/lang/members.h"

#include <algorithm>

#include "base/input_error.h"
#include "engine/autograd/in_place.h"
#include "engine/lang/library.h"
#include "engine/lang/strings.h"
#include "engine/nn/module.h"
#include "engine/ops/op.h"
#include "engine/tensor/errors.h"
#include "engine/values/containers.h"
#include "engine/values/snapshot.h"

namespace culprit::engine {
namespace {

class BoundMethod : public Object {
 public:
  BoundMethod(Value self, std::variant<const Native*, Object*> function)
      : self_(std::move(self)), function_(function) {}

  std::string type_name() const override { return "method"; }
  void keep(Snapshot& snapshot) override { snapshot.visit(self_); }

  Value call(Arguments arguments) override {
    arguments.positional.insert(arguments.positional.begin(), self_);
    if (const auto* native = std::get_if<const Native*>(&function_)) return (**native)(std::move(arguments));
    return std::get<Object*>(function_)->call(std::move(arguments));
  }

 private:
  Value self_;
  std::variant<const Native*, Object*> function_;  ///< Both kinds live as long as the program.
};

Namespace& tensor_methods() {
  static Namespace& methods = library().at("torch.Tensor");
  return methods;
}

std::vector<std::string> member_names(const Value& owner) {
  if (owner.text() != nullptr) return string_methods().names();
  if (!owner.is_tensor()) return owner.object() ? owner.object()->member_names() : std::vector<std::string>();
  std::vector<std::string> names = tensor_methods().member_names();
  for (const Op& op : all_ops()) {
    if ((op.spellings & kProperty) != 0) names.push_back(op.name.text());
  }
  return names;
}

/// Whether Python's own type has this member, for the names that culprit does not have on it.
bool python_has(const Value& owner, Symbol name) {
  const auto among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name.text()) > 0;
  };
  if (owner.is_number()) return among({"real", "imag", "conjugate", "is_integer", "bit_length"});
  if (owner.text() != nullptr)
    return among({"split", "strip", "lower", "upper", "replace", "index", "count"});
  if (owner.object<Dict>() != nullptr) return among({"pop", "popitem", "setdefault", "copy"});
  if (owner.type_name() == "PackedSequence")
    return among({"to", "cpu", "cuda", "is_cuda", "half", "float", "double", "int", "long"});
  const auto* sequence = owner.object<Sequence>();
  return sequence != nullptr && (name == "count" || (sequence->is_list && among({"sort", "remove"})));
}

/// The members that mean something else on a NumPy array than on a tensor.
bool differs_in_numpy(Symbol name) {
  constexpr std::string_view kNames[] = {"size", "transpose", "repeat", "view",
                                         "std",  "var",       "sort",   "nonzero"};
  return std::ranges::count(kNames, name.text()) > 0;
}

void set_tensor_attribute(const Tensor& tensor, Symbol name, const Value& value) {
  static const Symbol data("data"), grad("grad"), requires_grad("requires_grad");
  if (name == data) {
    set_data(tensor, value.tensor());
  } else if (name == requires_grad) {
    op("requires_grad_")(tensor, value);
  } else if (name != grad) {
    throw InputError(fmt::format("cannot set `{}` on a tensor", name.text()),
                     "only data, grad and requires_grad can be set");
  } else if (value.is_none()) {
    tensor->grad = {};
  } else if (value.tensor().shape() != tensor.shape() || value.tensor().dtype() != tensor.dtype()) {
    refuse("attempting to assign a gradient of {} {} to a tensor of {} {}", value.tensor().dtype(),
           value.tensor().shape(), tensor.dtype(), tensor.shape());
  } else {
    tensor->grad = value.tensor();
  }
}

}  // namespace

std::optional<Value> find_attribute(const Value& owner, Symbol name) {
  static const Symbol device_type("type"), own_name("__name__"), own_class("__class__");
  const Native* method = nullptr;
  if (owner.is_tensor()) {
    if (owner.tensor()->is_ndarray && differs_in_numpy(name))
      lacks(fmt::format("NumPy's `{}`", name.text()), "do this before `.numpy()`");
    if (const auto function = tensor_methods().attribute(name)) {
      return std::make_shared<BoundMethod>(owner, function->object());
    }
    if (const Op* property = find_op(name, kProperty)) return (*property)(owner);
  } else if (owner.text() != nullptr) {
    if (name == device_type) return owner;  // A device is its name.
    method = string_methods().find(name);
  } else if (Object* object = owner.object()) {
    if (auto value = object->attribute(name)) return value;
    if (name == own_class && owner.object<Module>() != nullptr) return library().attribute(owner.type_name());
    if (const auto* function = name == own_name ? owner.object<NativeFunction>() : nullptr)
      return std::string(function->native.signature().name());
    method = object->method(name);
  }
  if (method != nullptr) return std::make_shared<BoundMethod>(owner, method);
  if (python_has(owner, name)) lacks(fmt::format("`{}.{}`", owner.type_name(), name.text()));
  return std::nullopt;
}

Value get_attribute(const Value& owner, Symbol name) {
  if (auto value = find_attribute(owner, name)) return std::move(*value);
  // A tensor's method on something else is the model's fault. Any other name is a typo, or one we lack.
  const bool stands_for_tensor = owner.is_none() || owner.is_number() || owner.object<Sequence>() != nullptr;
  if (stands_for_tensor && (tensor_methods().attribute(name) || find_op(name, kProperty) != nullptr)) {
    refuse("'{}' object has no attribute '{}'", owner.type_name(), name.text());
  }
  throw InputError(fmt::format("{} has no `{}` that culprit knows", owner.type_name(), name.text()),
                   suggest_spelling(name.text(), member_names(owner)));
}

void set_attribute(const Value& owner, Symbol name, const Value& value) {
  if (owner.is_tensor()) return set_tensor_attribute(owner.tensor(), name, value);
  if (owner.object() == nullptr)
    refuse("cannot set attribute '{}' of '{}' object", name.text(), owner.type_name());
  owner.object()->set_attribute(name, value);
}

Value get_item(const Value& owner, const Value& index) {
  static const Symbol name("__getitem__");
  if (owner.is_tensor()) return op(name)(owner, index);
  if (owner.text() != nullptr) return substring(*owner.text(), index);
  if (owner.object() == nullptr) refuse("'{}' object is not subscriptable", owner.type_name());
  return owner.object()->item(index);
}

void set_item(const Value& owner, const Value& index, const Value& value) {
  static const Symbol name("__setitem__");
  if (owner.is_tensor()) {
    op(name)(owner, index, value);
    return;
  }
  if (owner.object() == nullptr) refuse("'{}' object does not support item assignment", owner.type_name());
  owner.object()->set_item(index, value);
}

Value call_value(const Value& callee, Arguments arguments) {
  if (callee.object() == nullptr) refuse("'{}' object is not callable", callee.type_name());
  return callee.object()->call(std::move(arguments));
}

}  // namespace culprit::engine
