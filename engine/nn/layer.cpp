#include "engine/nn/layer.h"

#include "base/input_error.h"
#include "engine/tensor/errors.h"
#include "engine/values/nesting.h"

namespace culprit::engine {
namespace {

using Copies = std::unordered_map<const void*, Value>;
using CopyTensor = std::function<Tensor(const Tensor&, Module::Role)>;

Namespace* nn_classes = nullptr;  ///< `torch.nn`, for the layers that are made of others.

std::shared_ptr<Module> copy_below(const Module& module, const CopyTensor& copy_tensor, Copies& copies) {
  const NestingGuard guard;
  std::shared_ptr<Module> copy = module.shallow_copy();
  for (const auto& [name, value, role] : module.members()) {
    if (role == Module::Role::Plain || value.is_none()) continue;
    const Module* child = value.object<Module>();
    Value& made = copies[child != nullptr ? static_cast<const void*>(child) : value.tensor().impl().get()];
    if (made.is_none()) {
      made = child != nullptr ? Value(copy_below(*child, copy_tensor, copies))
                              : copy_tensor(value.tensor(), role);
    }
    copy->add(name, made, role);
  }
  return copy;
}

Tensor parameter(const std::optional<Tensor>& values, bool requires_grad) {
  return make_parameter(values ? *values : Tensor::empty({0}, DType::Float32), requires_grad);
}

}  // namespace

Layer::Layer(std::shared_ptr<const LayerType> type, const NamedArguments& arguments)
    : Module(std::string(Signature(type->constructor).name())), type_(std::move(type)) {
  for (const auto& [name, value] : arguments) {
    constructor_parameters.push_back(name);
    if (name != "device"_name && name != "dtype"_name) set(name, value);
  }
  if (type_->op.empty()) return;
  op_ = &op(type_->op);
  op_parameters_ = op_->function.signature().parameter_names();
}

Value Layer::forward(Arguments arguments) {
  if (!type_->forward) return call_op({type_->inputs.bind(std::move(arguments))});
  arguments.positional.insert(arguments.positional.begin(), shared_from_this());
  return (*type_->forward)(std::move(arguments));
}

Value Layer::call_op(Arguments arguments) const {
  for (std::size_t i = arguments.positional.size(); i < op_parameters_.size(); ++i) {
    const Symbol name = op_parameters_[i];
    if (std::ranges::count(arguments.keywords, name, &std::pair<Symbol, Value>::first) > 0) continue;
    if (const Value* member = find(name)) {
      arguments.keywords.emplace_back(name, *member);
    } else if (name == "training"_name) {
      arguments.keywords.emplace_back(name, training);
    }
  }
  return op_->call(std::move(arguments));
}

const Native* Layer::method(Symbol name) const {
  static const Native reset_parameters("reset_parameters(self)", [](Layer& self) { self.reset(); });
  if (name == "reset_parameters"_name && type_->reset != nullptr) return &reset_parameters;
  for (const Native& own : type_->methods) {
    if (own.signature().name() == name.text()) return &own;
  }
  return Module::method(name);
}

const Value& Layer::operator[](Symbol name) const {
  const Value* member = find(name);
  if (member == nullptr) refuse("'{}' object has no attribute '{}'", type_name(), name.text());
  return *member;
}

std::int64_t Layer::size(Symbol name) const {
  const std::int64_t value = (*this)[name].integer();
  if (value < 0) refuse("{} must not be negative, but got {}", name.text(), value);
  return value;
}

void Layer::reset() {
  if (type_->reset != nullptr) type_->reset(*this);
}

void Layer::add_parameter(Symbol name, const Dims& shape, bool wanted) {
  remove(name);  // `bias` was an argument, and must come after `weight` among the parameters.
  add(name, wanted ? make_parameter(Tensor::empty(shape, DType::Float32)) : Tensor(), Role::Parameter);
}

void Layer::add_part(Symbol name, Symbol type, Arguments arguments) {
  const Value part = make_layer(type, std::move(arguments));
  part.object<Module>()->constructor_parameters.clear();  // The config holds no call of its constructor.
  remove(name);
  add(name, part, Role::Child);
}

NativeClass& add_layer(Namespace& nn, LayerType row) {
  const auto type = std::make_shared<const LayerType>(std::move(row));
  return NativeClass::add(nn, type->constructor, [type](const NamedArguments& arguments) {
    auto layer = std::make_shared<Layer>(type, arguments);
    if (type->build != nullptr) type->build(*layer);
    layer->reset();
    const auto dtype = std::ranges::find(arguments, "dtype"_name, &NamedArguments::value_type::first);
    if (dtype != arguments.end() && !dtype->second.is_none())
      convert_floats(*layer, from_value<DType>(dtype->second));
    return layer;
  });
}

Value make_layer(Symbol type, Arguments arguments) {
  return nn_classes->attribute(type)->object()->call(std::move(arguments));
}

std::shared_ptr<Module> copy_tree(const Module& module, const CopyTensor& copy_tensor) {
  Copies copies;
  return copy_below(module, copy_tensor, copies);
}

void add_nn(Namespace& library) {
  Namespace& nn = library.at("torch.nn");
  nn_classes = &nn;
  for (const auto add : {add_containers, add_functional_layers, add_weighted_layers, add_normalization_layers,
                         add_recurrent_layers, add_attention_layers, add_transformer_layers,
                         add_parallel_wrappers, add_initializers, add_clipping, add_reparametrizations}) {
    add(nn);
  }
  const Native make("Parameter(data=None, requires_grad=True)", parameter);
  nn.add(make);
  nn.at("parameter").add(make);

  // Base classes, which are there for `isinstance`.
  const auto add_base = [](Namespace& home, std::string_view signature) {
    NativeClass::add(home, signature, [name = Signature(signature).name()](const NamedArguments&) -> Value {
      throw InputError(fmt::format("{} is a base class, and cannot be built", name),
                       "describe your own module type under \"modules\"");
    });
  };
  add_base(nn, "Module()");
  add_base(nn, "RNNBase()");
  add_base(nn.at("modules.batchnorm"), "_BatchNorm()");
  add_base(nn.at("modules.conv"), "_ConvNd()");
  add_base(nn.at("modules.dropout"), "_DropoutNd()");
}

}  // namespace culprit::engine
