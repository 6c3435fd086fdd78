// Autograd as a config sees it.
#include "base/input_error.h"
#include "engine/autograd/backward.h"
#include "engine/ops/creation.h"
#include "engine/ops/families.h"
#include "engine/tensor/errors.h"

namespace culprit::engine::ops {
namespace {

using In = const Tensor&;
using TensorOrList = const Value&;

/// None, one tensor, or a sequence in which None stands for an undefined tensor.
std::vector<Tensor> listed(TensorOrList value) {
  if (value.is_none()) return {};
  if (value.is_tensor()) return {value.tensor()};
  std::vector<Tensor> tensors;
  for (const Value& item : value.elements()) tensors.push_back(item.is_none() ? Tensor() : item.tensor());
  return tensors;
}

BackwardRequest request(TensorOrList roots, TensorOrList seeds, TensorOrList inputs, bool retain_graph,
                        bool create_graph) {
  if (create_graph) {
    throw InputError("create_graph=True is not supported: the engine has no second derivatives",
                     "run the PyTorch script under `culprit watch`");
  }
  BackwardRequest result{listed(roots), listed(seeds), listed(inputs), retain_graph};
  for (const auto* tensors : {&result.roots, &result.inputs}) {
    if (!std::ranges::all_of(*tensors, [](In tensor) { return static_cast<bool>(tensor); })) {
      wrong_type("Tensor", {});
    }
  }
  if (!inputs.is_none() && result.inputs.empty()) refuse("`inputs` cannot be empty");
  if (!seeds.is_none() && result.seeds.size() != result.roots.size()) {
    refuse("got {} tensors and {} gradients", result.roots.size(), result.seeds.size());
  }
  return result;
}

void run_backward(TensorOrList roots, TensorOrList seeds, bool retain_graph, bool create_graph,
                  TensorOrList inputs) {
  backward(request(roots, seeds, inputs, retain_graph, create_graph));
}

std::vector<Tensor> grad(TensorOrList roots, TensorOrList inputs, TensorOrList seeds, bool retain_graph,
                         bool create_graph, bool /*only_inputs*/, bool allow_unused, bool materialize) {
  if (inputs.is_none()) wrong_type("Tensor", inputs);
  const BackwardRequest wanted = request(roots, seeds, inputs, retain_graph, create_graph);
  std::vector<Tensor> grads = gradients(wanted);
  for (std::size_t i = 0; i < grads.size(); ++i) {
    if (!grads[i] && materialize) grads[i] = full_like(wanted.inputs[i], 0);
    if (grads[i] || allow_unused) continue;
    refuse(
        "The differentiated Tensor at index {} appears to not have been used in the graph. Set "
        "allow_unused=True "
        "if this is the desired behavior.",
        i);
  }
  return grads;
}

bool is_leaf(In input) { return input->leaf_requires_grad || !input.requires_grad(); }

Tensor set_requires_grad(In input, bool wanted) {
  if (is_leaf(input)) return leaf(input, wanted);
  if (wanted) return input;
  refuse(
      "you can only change requires_grad flags of leaf variables. If you want to use a computed variable in "
      "a "
      "subgraph that doesn't require differentiation use var_no_grad = var.detach().");
}

Tensor detach(In input) {
  Tensor result = input.detach();
  result->name = input->name;
  return result;
}

Tensor detach_in_place(In input) {
  if (input->base) refuse("Can't detach views in-place. Use detach() instead.");
  input->history = {};
  input->retains_grad = false;
  return leaf(input, false);
}

Tensor data(In input) {
  Tensor result = detach(input);
  result->version = std::make_shared<Version>();
  return result;
}

/// The name of the op that made a tensor stands in for PyTorch's node.
Value grad_fn(In input) { return is_leaf(input) ? Value() : gradient_edge(input).node->site.op.text(); }

Tensor variable(In input, bool requires_grad) { return leaf(detach(input), requires_grad); }

}  // namespace

void declare_gradients(OpList& ops) {
  ops.push_back(
      {{"backward(input, gradient=None, retain_graph=False, create_graph=False, inputs=None)", run_backward},
       kMethod,
       {"t = c.clone().requires_grad_(); (t * t).sum().backward(); t.grad",
        "t = c.clone().requires_grad_(); t.exp().backward(d); t.grad"}});
  ops.push_back(
      {.function =
           {"backward(tensors, grad_tensors=None, retain_graph=False, create_graph=False, inputs=None)",
            run_backward},
       .examples =
           {"t = c.clone().requires_grad_(); torch.autograd.backward([t.sum(), t * t], [None, d]); t.grad"},
       .also_in = "torch.autograd"});
  ops.push_back(
      {.function = {"grad(outputs, inputs, grad_outputs=None, retain_graph=False, create_graph=False, "
                    "only_inputs=True, allow_unused=False, *, materialize_grads=False)",
                    grad},
       .examples = {"t = c.clone().requires_grad_(); s = t * d; torch.autograd.grad((s * s).sum(), [t, s])"},
       .also_in = "torch.autograd"});
  ops.push_back({{"grad(input)", [](In x) { return x->grad; }}, kProperty, {"x.grad is None"}});
  ops.push_back({{"requires_grad(input)", [](In x) { return x.requires_grad(); }},
                 kProperty,
                 {"(c.requires_grad, (c.clone().requires_grad_() + 1).requires_grad)"}});
  ops.push_back(
      {{"is_leaf(input)", is_leaf}, kProperty, {"(c.is_leaf, (c.clone().requires_grad_() + 1).is_leaf)"}});
  ops.push_back({{"requires_grad_(input, requires_grad|mode=True)", set_requires_grad},
                 kMethod,
                 {"c.clone().requires_grad_().requires_grad_(False).requires_grad"}});
  ops.push_back({{"grad_fn(input)", grad_fn},
                 kProperty,
                 {"(c.grad_fn is None, (c.clone().requires_grad_() + 1).grad_fn is None)"}});
  ops.push_back({.function = {"Variable(data, requires_grad=False)", variable},
                 .examples = {"torch.autograd.Variable(c.clone(), requires_grad=True).requires_grad"},
                 .also_in = "torch.autograd"});
  ops.push_back({{"retain_grad(input)", retain_grad},
                 kMethod,
                 {"t = c.clone().requires_grad_() * 2; t.retain_grad(); (t * d).sum().backward(); t.grad"}});
  ops.push_back({{"detach(input)", detach}, kFunction, {"c.clone().requires_grad_().detach()"}});
  ops.push_back(
      {{"detach_(input)", detach_in_place}, kMethod, {"(c.clone().requires_grad_() + 1).detach_()"}});
  ops.push_back({{"data(input)", data}, kProperty, {"t = c.clone(); t.data.mul_(2); t"}});
}

}  // namespace culprit::engine::ops
