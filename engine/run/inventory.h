#pragma once

#include <functional>

#include "engine/lang/interpreter.h"
#include "engine/nn/module.h"
#include "engine/optim/optimizer.h"

namespace culprit::engine {

/// The modules, optimizers and lasting tensors of a run, under the names that reports use.
class Inventory {
 public:
  /// Names what the globals hold that has no name yet. A name starts at the innermost object that owns
  /// the thing: `net.bn1`, and not `model.module.bn1`.
  void take(const Interpreter& interpreter);

  const std::vector<std::shared_ptr<Module>>& modules() const { return modules_; }
  const std::vector<std::shared_ptr<Optimizer>>& optimizers() const { return optimizers_; }
  const std::vector<std::shared_ptr<Schedule>>& schedules() const { return schedules_; }

  /// Null if no optimizer holds it.
  const Optimizer* optimizer_of(const Tensor& parameter) const;

  /// Parameters and buffers as they are now. Tied weights come once for each owner.
  void for_each_state(const std::function<void(const Tensor&)>& visit) const;

  void keep(Snapshot& snapshot);

 private:
  void add_schedule(Schedule& schedule, Symbol name);

  /// Names the parameters that a module keeps in a plain list or dict, as "net.layers[0].weight".
  void take_unregistered(Module& module);

  std::vector<std::shared_ptr<Module>> modules_;
  std::vector<std::shared_ptr<Optimizer>> optimizers_;
  std::vector<std::shared_ptr<Schedule>> schedules_;
  std::vector<Tensor> loose_parameters_;
};

}  // namespace culprit::engine
