#pragma once

#include "engine/values/namespace.h"

namespace culprit::engine {

/// What the run and its probes need to know of an optimizer.
class Optimizer : public Object {
 public:
  virtual std::vector<Tensor> parameters() const = 0;
  /// A number from the group that holds `parameter`, such as "lr" or "eps".
  virtual std::optional<double> setting(const Tensor& parameter, Symbol name) const = 0;

  Symbol name;  ///< Its object's name, set by the run.
  ConfigSite created_at;
  std::vector<Symbol> constructor_parameters;
};

/// Fills `torch.optim`, and adds the GradScaler.
void add_optim(Namespace& library);

}  // namespace culprit::engine
