#include "engine/autograd/backward.h"

#include <algorithm>
#include <unordered_map>

#include "engine/autograd/reuse.h"
#include "engine/autograd/tape.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/launch.h"
#include "engine/tensor/observer.h"

namespace culprit::engine {
namespace {

void add_to(Tensor& sum, Tensor grad) {
  if (!sum) {
    sum = std::move(grad);
    return;
  }
  if (!is_private(sum)) std::swap(sum, grad);
  if (is_private(sum)) {
    add_values(sum, grad);
    return;
  }
  const Tensor total = Tensor::empty_like(sum.shape(), sum.dtype(), std::array{sum, grad});
  launch(kernels::Map{kernels::MapOp::Add, write(total), read(sum), read(grad)});
  sum = total;
}

void add_to_part(Tensor& sum, const Node::Input& input, const InputGradient& part) {
  if (!sum) {
    const bool hidden = part.values.is_channels_last() && part.values.dim() == input.shape.size();
    sum = (hidden ? Tensor::empty_channels_last : Tensor::empty)(input.shape, input.dtype);
    fill_values(sum, 0);
  } else if (!is_private(sum)) {
    sum = copy_of(sum);
  }
  add_values(part.locate(sum), part.values);
}

void accumulate(const Tensor& tensor, Tensor grad) {
  if (tensor->grad) {
    add_values(tensor->grad, grad);
    ++tensor->grad->version->number;
  } else if (can_replace(grad, tensor)) {
    tensor->grad = std::move(grad);
  } else {
    tensor->grad = Tensor::empty_like(tensor);
    copy_values(tensor->grad, grad);
  }
}

Tensor fit_to(const Node::Input& input, const Tensor& grad) {
  const Tensor summed = sum_to(grad, input.shape);
  // Detached, so that no view's base holds on to a storage that would otherwise be private.
  return summed.dtype() == input.dtype ? summed.detach() : copy_of(summed, input.dtype);
}

/// One pass over the graph behind some roots.
class Sweep {
 public:
  Sweep(const BackwardRequest& request, bool accumulates) : request_(request), accumulates_(accumulates) {
    for (const Tensor& root : request.roots) roots_.push_back(gradient_edge(root));
    for (const Tensor& input : request.inputs) {
      if (!input.requires_grad()) refuse("One of the differentiated Tensors does not require grad");
      wanted_.push_back(gradient_edge(input));
    }
    find_nodes();
  }

  /// Returns the gradients of the request's inputs.
  std::vector<Tensor> run() {
    Context& now = context();
    std::vector<Node*> running;
    std::ranges::copy_if(nodes_, std::back_inserter(running), [&](Node* node) { return states_[node].runs; });
    now.notify(&Observer::on_backward, request_.roots, running);

    const NoGrad no_grad;
    const Scoped no_autocast(now.modes.autocast, std::nullopt);
    const ConfigSite call = now.site;
    const Scoped restore_site(now.site, call);
    seed_roots();
    std::vector<Tensor> results(wanted_.size());
    for (Node* node : nodes_) {
      State& state = states_[node];
      std::vector<Tensor> grads = std::move(state.grads);
      grads.resize(node->outputs);
      for (std::size_t i = 0; i < wanted_.size(); ++i) {
        if (wanted_[i].node.get() == node) results[i] = grads[wanted_[i].output];
      }
      if (!state.runs) continue;
      now.site = node->leaf ? call : node->site;
      now.site.pass = Pass::Backward;
      now.site.when = call.when;
      run_node(*node, std::move(grads), call);
    }
    return results;
  }

 private:
  struct State {
    bool receives = false;  ///< Whether a wanted gradient passes through it or ends at it.
    bool runs = false;
    std::vector<Tensor> grads;
  };

  /// A node is always newer than its inputs, so sorting by age gives a valid order.
  void find_nodes() {
    const auto reach = [&](const Edge& edge) {
      if (edge.node && states_.try_emplace(edge.node.get()).second) nodes_.push_back(edge.node.get());
    };
    std::ranges::for_each(roots_, reach);
    for (std::size_t next = 0; next < nodes_.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows
      for (const Node::Input& input : nodes_[next]->inputs) reach(input.edge);
    }
    std::ranges::sort(nodes_, std::greater(), &Node::sequence);

    for (const Edge& edge : wanted_) states_[edge.node.get()].receives = true;
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
      State& state = states_[*node];
      state.runs =
          wanted_.empty() || std::ranges::any_of((*node)->inputs, [&](auto& in) { return needs(in); });
      state.receives |= state.runs;
    }
  }

  bool needs(const Node::Input& input) { return input.edge.node && states_[input.edge.node.get()].receives; }

  void seed_roots() {
    for (std::size_t i = 0; i < roots_.size(); ++i) {
      const Tensor& root = request_.roots[i];
      if (!roots_[i].node)
        refuse("element {} of tensors does not require grad and does not have a grad_fn", i);
      const Tensor seed = i < request_.seeds.size() ? request_.seeds[i] : Tensor();
      if (!seed && root.numel() != 1) refuse("grad can be implicitly created only for scalar outputs");
      if (seed && seed.shape() != root.shape()) {
        refuse("Mismatch in shape: the gradient has {} and the output has {}", seed.shape(), root.shape());
      }
      add_to(sum_at(roots_[i]), seed ? fit_to({{}, root.shape(), root.dtype()}, seed)
                                     : Tensor::full(root.shape(), 1, root.dtype()));
    }
  }

  Tensor& sum_at(const Edge& edge) {
    std::vector<Tensor>& grads = states_[edge.node.get()].grads;
    grads.resize(edge.node->outputs);
    return grads[edge.output];
  }

  void run_node(Node& node, std::vector<Tensor> grads, const ConfigSite& call) {
    if (node.leaf) {
      if (!grads[0] || !node.leaf->leaf_requires_grad) return;
      context().notify(&Observer::on_accumulate, node.leaf);
      accumulate(node.leaf, std::move(grads[0]));
      node.ran_in = call;
      return;
    }
    if (node.released) refuse("Trying to backward through the graph a second time");
    for (const auto& [output, weak] : node.retaining) {
      const Tensor tensor(weak.lock());
      if (accumulates_ && tensor && grads[output]) accumulate(tensor, grads[output]);
    }
    std::vector<InputGradient> results = compute(node, grads);
    grads.clear();
    node.ran_in = call;
    if (!request_.retain_graph && (!node.saved.empty() || node.saves_number)) {
      node.saved.clear();
      node.released = true;
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Node::Input& input = node.inputs[i];
      if (!results[i].values || !needs(input)) continue;
      if (results[i].locate) {
        add_to_part(sum_at(input.edge), input, results[i]);
      } else {
        Tensor grad = fit_to(input, std::exchange(results[i].values, {}));
        add_to(sum_at(input.edge), std::move(grad));
      }
    }
  }

  std::vector<InputGradient> compute(const Node& node, std::span<const Tensor> grads) {
    if (std::ranges::none_of(grads, [](const Tensor& grad) { return static_cast<bool>(grad); })) return {};
    std::vector<bool> needed;
    needed.reserve(node.inputs.size());
    for (const Node::Input& input : node.inputs) needed.push_back(needs(input));
    Backward back(node, grads, std::move(needed));
    const Scoped inside_op(context().op_depth, context().op_depth + 1);  // Keeps the forward op's name.
    node.gradient(back);
    return back.take_results();
  }

  const BackwardRequest& request_;
  const bool accumulates_;
  std::vector<Edge> roots_, wanted_;
  std::vector<Node*> nodes_;
  std::unordered_map<const Node*, State> states_;
};

}  // namespace

void backward(const BackwardRequest& request) {
  std::vector<Tensor> grads = Sweep(request, true).run();
  for (std::size_t i = 0; i < grads.size(); ++i) {
    if (!grads[i]) continue;
    context().notify(&Observer::on_accumulate, request.inputs[i]);
    accumulate(request.inputs[i], std::move(grads[i]));
  }
}

std::vector<Tensor> gradients(const BackwardRequest& request) { return Sweep(request, false).run(); }

void retain_grad(const Tensor& tensor) {
  if (!tensor.requires_grad()) refuse("can't retain_grad on Tensor that has requires_grad=False");
  if (tensor->leaf_requires_grad || std::exchange(tensor->retains_grad, true)) return;
  const Edge edge = gradient_edge(tensor);
  edge.node->retaining.emplace_back(edge.output, tensor.impl());
}

}  // namespace culprit::engine
