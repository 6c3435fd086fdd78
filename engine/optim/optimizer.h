#pragma once

#include <map>

#include "engine/values/namespace.h"

namespace culprit::engine {

/// What the run and its probes need to know of an optimizer.
class Optimizer : public Object {
 public:
  virtual std::vector<Tensor> parameters() const = 0;
  /// What it remembers of them, such as Adam's moments.
  virtual std::vector<Tensor> moments() const = 0;
  /// A number from the group that holds `parameter`, such as "lr" or "eps".
  virtual std::optional<double> setting(const Tensor& parameter, Symbol name) const = 0;

  Symbol name;  ///< Its object's name, set by the run.
  ConfigSite created_at;
  std::vector<Symbol> constructor_parameters;
};

/// The same for a learning-rate scheduler.
class Schedule : public Object {
 public:
  virtual const Optimizer& optimizer() const = 0;
  /// The numbers that it was built with. A list gives its largest.
  virtual std::map<std::string, double> settings() const = 0;
  /// Its `last_epoch`.
  virtual std::int64_t position() const = 0;
  /// The largest of its optimizer's.
  virtual double rate() const = 0;
  /// Those that it steps in turn or together.
  virtual std::vector<Schedule*> parts() const { return {}; }

  Symbol name;  ///< A part has that of the whole, which is what gets stepped.
  ConfigSite created_at;
};

/// Fills `torch.optim`, and adds the GradScaler.
void add_optim(Namespace& library);

}  // namespace culprit::engine
