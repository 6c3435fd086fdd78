// Runs the examples that ops are declared with.
//
// An example is an expression, or statements and then an expression, joined by "; ". Its operands are
// named by a letter, which gives their values, and a shape: `x_2x3x5`, `p_4`, `x_0d`. Without a shape, as
// in `x + y`, they are [3, 4]. The same name always has the same values.
//
//     x y z w b   floats of either sign, 0.1 to 2 in size     c d   floats in (0.05, 0.95), with no gradient
//     p q         floats in (0.5, 2)                          i j   int64 in 0..2
//     u v         floats in (0.05, 0.95)                      k n   int64 of either sign, 1 to 5 in size
//     m           bool
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "engine/lang/interpreter.h"
#include "engine/tensor/context.h"
#include "engine/tensor/tensor.h"

namespace culprit::engine::ops {

/// A tensor's values on the host, in row-major order.
struct Sample {
  std::string name;
  Dims shape;
  DType dtype = DType::Float32;
  std::vector<double> values;
  Dims strides;  ///< Of the tensor that it was read from.
};

/// The operands that an example names. The floats among them are rounded to `dtype`.
std::vector<Sample> example_operands(std::string_view example, DType dtype);

/// Whether an operand of this name gets a gradient.
bool is_differentiable(const Sample& operand);

struct ExampleOutcome {
  std::vector<Sample> results;  ///< Every tensor and number in the example's value.
  /// The results that need a gradient, summed with fixed weights. Unset if there are none.
  std::optional<double> objective;
  /// Of the objective, named after each differentiable operand; zeros where it does not depend on one.
  std::vector<Sample> gradients;
};

/// An example that has been evaluated. While it lives a context of its own is current, so that random ops
/// always draw the same values.
class ExampleRun {
 public:
  /// Makes the leaf that stands for an operand.
  using Loader = std::function<Tensor(const Sample&)>;
  static Tensor load(const Sample& operand);

  ExampleRun(std::string_view example, std::span<const Sample> operands, kernels::Backend& backend,
             const Loader& loader = load);

  /// For a benchmark: the results are then new, and only those that are tensors.
  void run_again() { evaluate(false); }

  const std::vector<Tensor>& inputs() const { return inputs_; }
  const std::vector<Tensor>& results() const { return results_; }

  /// With gradients it runs backward, which frees the graph.
  ExampleOutcome outcome(bool with_gradients = true) const;

 private:
  void evaluate(bool with_numbers);

  Context context_;
  Scoped<Context*> current_;
  ast::Block block_;
  Interpreter interpreter_;
  std::vector<Tensor> inputs_, results_;
};

ExampleOutcome run_example(std::string_view example, std::span<const Sample> operands,
                           kernels::Backend& backend, bool with_gradients = true);

}  // namespace culprit::engine::ops
