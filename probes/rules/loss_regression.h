// A loss curve leaves the baseline's. It takes two reports to see that, so report/baseline.cpp finds it.
#pragma once

#include "probes/core/rule.h"

namespace culprit::probes::loss_regression {

struct Evidence {
  std::string variable;
  std::optional<std::int64_t> step;
  std::optional<double> value, baseline, difference, tolerance;
  std::optional<std::vector<std::string>> changed;

  void fields(auto&& field) {
    field("variable", variable, "The curve's name");
    field("step", step, "The first step that is out of tolerance");
    field("value", value, "The loss there");
    field("baseline", baseline, "The baseline's loss there");
    field("difference", difference, "Relative to the baseline's");
    field("tolerance", tolerance, "What `--loss-tolerance` allows");
    field("changed", changed, "The settings in which the two runs differ, such as `seed`");
  }
  Severity severity() const { return Severity::Error; }
};

extern const Rule rule;

}  // namespace culprit::probes::loss_regression
