// The leaves that ops have read, which are the ones that backward may give a gradient. A parameter's handle
// is its TensorImpl, which outlives `.to()`.
#pragma once

#include <unordered_map>

#include "call.h"
#include "probes/core/host.h"

namespace culprit::probes::adapter {

class Parameters {
 public:
  explicit Parameters(TorchHost& host) : host_(host) {}

  void note_operands(const Call& call);
  /// One that is a wrapper needs the GIL.
  Handle add(const at::Tensor& parameter);
  /// For one that may never learn. Unless it is added, it is forgotten after the next backward().
  Handle add_for_now(const at::Tensor& parameter);
  /// Undefined if it is gone.
  at::Tensor tensor_of(Handle parameter) const;
  /// torch.utils.swap_tensors refuses a tensor that has a weak reference.
  void release(const at::Tensor& tensor) { known_.erase(tensor.unsafeGetTensorImpl()); }

  /// Once no rule knows their handles any more.
  void forget_dead() {
    erase_where(known_, [](const Known& known) { return known.tensor.expired(); });
    dead_.clear();
  }

  /// Before a backward(), so that those of an earlier session's models are not taken for its own.
  void note_old_gradients();
  /// By this session.
  bool is_in_use(const at::Tensor& parameter) const;
  bool has_new_ones_in_use = false;

  // These need the GIL. The lists leave out what only earlier sessions have used.
  std::optional<ParameterState> state_of(Handle parameter);
  std::vector<at::Tensor> alive() const;
  /// The plain tensors that hold the gradients of all leaves, for wrappers too.
  std::vector<at::Tensor> gradients() const;
  /// The nn.Parameters whose `.grad` has been made or written since then.
  std::vector<Handle> with_gradients_since(WriteId start);

 private:
  struct Known {
    WeakTensor tensor;
    std::int64_t order;
    std::optional<bool> is_module_parameter;  ///< An input that needs a gradient is a leaf too.
    bool is_for_now = false;
    int used_in = 0;  ///< The last session that read it, or gave it a gradient.
  };

  void note_use(Known& known);
  bool is_dormant(const Known& known) const;
  std::vector<at::Tensor> plain_parts_of(const at::Tensor& wrapper) const;

  TorchHost& host_;
  std::unordered_map<Handle, Known> known_;
  /// A dead parameter keeps its address, or the rules would take the next tensor there for it. These are kept
  /// apart, since each backward() walks `known_`, and a job may copy its model in every round.
  std::vector<WeakTensor> dead_;
  std::int64_t added_ = 0;
};

}  // namespace culprit::probes::adapter
