// An op is declared once. Its spellings in a config, its entry in docs/ops.md, its gradient and NaN tests,
// and its comparison between devices all come from the declaration.
#pragma once

#include "engine/values/namespace.h"

namespace culprit::engine {

/// How a config may write an op. Combine them with `|`.
enum Spelling : std::uint8_t {
  kTorch = 1,       ///< torch.relu(x)
  kFunctional = 2,  ///< F.relu(x). A parameter named `inplace` is handled for the op.
  kMethod = 4,      ///< x.relu()
  kInPlace = 8,     ///< x.relu_(), and likewise under the other spellings, through apply_in_place()
  kProperty = 16,   ///< x.T
};

/// What CUDA's autocast does to an op's floating operands.
enum class Autocast : std::uint8_t { Leave, Half, Float32, Widest, Refuse };

struct Op {
  Native function;
  int spellings = 0;
  /// Calls that cover the op's paths, as config expressions. engine/lang/examples.h gives their operands.
  std::vector<std::string_view> examples;
  std::string_view saves;  ///< For the reference: "input", "result", ...
  Autocast autocast = Autocast::Leave;
  /// Why a NaN in an operand need not reach the result. Empty if it must.
  std::string_view drops_nan;
  /// For the few ops, such as leaky_relu, whose in-place form alone saves its result.
  bool in_place_saves_result = false;
  /// Another namespace that has it, such as "torch.linalg" or "torch.nn.init".
  std::string_view also_in;
  std::vector<std::string_view> aliases;

  /// Binds the arguments, names the site, applies autocast, runs the op and tells the observers.
  Value call(Arguments arguments) const;
  /// The same for `x.op_(...)`; returns the first argument.
  Value call_in_place(Arguments arguments) const;

  template <class... Values>
  Value operator()(Values&&... values) const {
    return call({{Value(std::forward<Values>(values))...}});
  }

  Symbol name, in_place_name;  ///< From the signature; set when the op is registered.
};

/// An op as a value: `torch.relu`, or `torch.relu_`.
class OpFunction : public Object {
 public:
  OpFunction(const Op& op, bool in_place) : op(op), in_place(in_place) {}

  std::string type_name() const override { return "function"; }
  Value call(Arguments arguments) override;

  const Op& op;
  const bool in_place;
};

using OpList = std::vector<Op>;

/// Every declared op. Two may share a name if they share no spelling.
const OpList& all_ops();

/// The op with this name under one of `spellings` (0 for any), or null.
const Op* find_op(Symbol name, int spellings);

/// For layers and composite ops, which call through the declaration so that autocast and the probes
/// apply: `static const Op& linear = op("linear");`. Prefers the `F.` spelling.
const Op& op(Symbol name);

/// Puts each op into `torch`, `F` and `torch.Tensor`, as it is spelled.
void add_ops(Namespace& library);

/// The two halves of all_ops().
void declare_tensor_ops(OpList& ops);
void declare_nn_ops(OpList& ops);

}  // namespace culprit::engine
