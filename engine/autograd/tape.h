// How an op records its gradient:
//
//     if (Tape tape{a, b}) {
//       const Saved left = tape.save_for(1, a), right = tape.save_for(0, b);
//       tape.record(product, [=](Backward& back) {
//         if (back.needs(0)) back.give(0, back.grad() * back[right]);
//         if (back.needs(1)) back.give(1, back.grad() * back[left]);
//       });
//     }
//
// Save exactly what PyTorch saves, since that decides which in-place writes are faults. A gradient
// captures numbers and Saved handles, never a Tensor.
#pragma once

#include "engine/autograd/node.h"

namespace culprit::engine {

struct Saved {
  int index = -1;
};

/// The gradient of one input, or of only a part of it.
struct InputGradient {
  /// Finds the part, as an alias, in any tensor of the input's shape.
  using Locate = std::function<Tensor(const Tensor& whole)>;

  Tensor values;
  Locate locate;  ///< Empty for the whole input.
};

/// What a gradient function sees. It runs without grad mode and without autocast.
class Backward {
 public:
  Backward(const Node& node, std::span<const Tensor> grads, std::vector<bool> needed)
      : node_(node), grads_(grads), needed_(std::move(needed)), results_(needed_.size()) {}

  /// It may be a view with any strides, and must not be written unless it is_private(). With several
  /// outputs, it is undefined for those that nothing used.
  const Tensor& grad(int output = 0) const { return grads_[output]; }
  /// Undefined if nothing was saved.
  Tensor operator[](Saved saved) const { return saved.index < 0 ? Tensor() : node_.saved[saved.index].value; }

  bool needs(int input) const { return needed_[input]; }
  const Dims& input_shape(int input) const { return node_.inputs[input].shape; }
  DType input_dtype(int input) const { return node_.inputs[input].dtype; }

  /// The engine sums a broadcast gradient down to the input's shape, and converts it to its dtype.
  void give(int input, Tensor grad) { results_[input].values = std::move(grad); }
  /// A gradient that is zero outside one part. A loop over `x[:, t]` then costs one pass over x, not one
  /// each.
  void give_part(int input, Tensor grad, InputGradient::Locate locate) {
    results_[input] = {std::move(grad), std::move(locate)};
  }

  std::vector<InputGradient> take_results() { return std::move(results_); }

 private:
  const Node& node_;
  std::span<const Tensor> grads_;
  std::vector<bool> needed_;
  std::vector<InputGradient> results_;
};

class Tape {
 public:
  /// Inputs may be undefined.
  explicit Tape(std::span<const Tensor> inputs);
  Tape(std::initializer_list<Tensor> inputs) : Tape(std::span(inputs.begin(), inputs.size())) {}

  /// Whether grad mode is on and an input needs a gradient.
  explicit operator bool() const { return node_ != nullptr; }
  bool needs(int input) const { return node_->inputs[input].edge.node != nullptr; }

  /// An input, a result or an intermediate. It may be undefined.
  Saved save(const Tensor& tensor);
  /// Saves only if the gradient of `input` is wanted.
  Saved save_for(int input, const Tensor& tensor) { return needs(input) ? save(tensor) : Saved(); }

  /// For a number that PyTorch saves as a tensor, so that a second backward fails.
  void save_number() { node_->saves_number = true; }

  /// Outputs must be new tensors or new aliases. Those that are not floating are left out of the graph.
  void record(std::span<const Tensor> outputs, std::function<void(Backward&)> gradient);
  void record(const Tensor& output, std::function<void(Backward&)> gradient) {
    record(std::span(&output, 1), std::move(gradient));
  }

 private:
  std::shared_ptr<Node> node_;
};

}  // namespace culprit::engine
