// Built-in layers. Most are one row of a table: a constructor, and the op that their members are passed to.
#pragma once

#include "engine/nn/module.h"
#include "engine/nn/native_class.h"
#include "engine/ops/nn/literals.h"

namespace culprit::engine {

class Layer;

struct LayerType {
  /// Its arguments become plain members, except `device` and `dtype`.
  std::string_view constructor;
  /// Gets forward's arguments, and for each of its other parameters the member of that name.
  std::string_view op;
  /// Checks the arguments, and makes the parameters, buffers and children.
  void (*build)(Layer&) = nullptr;
  /// Gives the parameters their initial values.
  void (*reset)(Layer&) = nullptr;
  /// Replaces `op`, or wraps it. Its first parameter is the layer.
  std::optional<Native> forward;
  /// What forward takes, if there is no function for it.
  Signature inputs{"forward(input)"};
  /// Another class that `isinstance` takes it for.
  std::string_view base;
  std::vector<Native> methods;
};

class Layer : public Module {
 public:
  Layer(std::shared_ptr<const LayerType> type, const NamedArguments& arguments);

  Value forward(Arguments arguments) override;
  std::shared_ptr<Module> shallow_copy() const override { return std::make_shared<Layer>(*this); }
  bool is_a(std::string_view type) const override { return Module::is_a(type) || type == type_->base; }
  const Native* method(Symbol name) const override;

  /// Throws OpError if there is no such member.
  const Value& operator[](Symbol name) const;
  /// A member as a size, which must not be negative.
  std::int64_t size(Symbol name) const;

  /// Calls the type's op.
  Value call_op(Arguments arguments) const;
  void reset();

  void set(Symbol name, Value value) { add(name, std::move(value), Role::Plain); }
  /// Uninitialised, or None if it is not `wanted`.
  void add_parameter(Symbol name, const Dims& shape, bool wanted = true);
  /// Builds a layer of `torch.nn` as a part of this one.
  void add_part(Symbol name, Symbol type, Arguments arguments);

 private:
  std::shared_ptr<const LayerType> type_;
  const Op* op_ = nullptr;
  std::vector<Symbol> op_parameters_;
};

NativeClass& add_layer(Namespace& nn, LayerType type);

/// Builds a layer of `torch.nn` by name.
Value make_layer(Symbol type, Arguments arguments);

/// A copy of `module` and of all below it, whose parameters and buffers are `copy_tensor(old, role)`.
/// What the original shares between its parts, the copy shares too.
std::shared_ptr<Module> copy_tree(const Module& module,
                                  const std::function<Tensor(const Tensor&, Module::Role)>& copy_tensor);

// Each file of this folder adds its names to `torch.nn`.
void add_attention_layers(Namespace& nn);
void add_clipping(Namespace& nn);
void add_containers(Namespace& nn);
void add_functional_layers(Namespace& nn);
void add_initializers(Namespace& nn);
void add_normalization_layers(Namespace& nn);
void add_parallel_wrappers(Namespace& nn);
void add_recurrent_layers(Namespace& nn);
void add_reparametrizations(Namespace& nn);
void add_transformer_layers(Namespace& nn);
void add_weighted_layers(Namespace& nn);

/// Fills `torch.nn`.
void add_nn(Namespace& library);

}  // namespace culprit::engine
