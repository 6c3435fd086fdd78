// Which parameters really learn: they get a gradient that is not all zero, and an update then changes them.
// An edit cures nothing if it ends that.
#pragma once

#include <unordered_map>

#include "probes/core/rule.h"

namespace culprit::probes {

/// It looks at a parameter in its first steps and at ever fewer later ones, until that has learned.
class Learning : public Detector {
 public:
  Learning(Debugger& debugger, Debugger::LearningSink sink);

  void on(const GradientsAccumulated& event);
  void on(const WeightsUpdated& /*event*/) { look_at_written(); }
  /// A loop that gives a parameter new memory, as in `p.data = p.data - step`, shows no update.
  void on(const Backward& /*event*/) { look_at_written(); }

 private:
  struct Parameter {
    std::int64_t gradients = 0, next_look = 0;
    bool has_learned = false;
  };
  /// A parameter's values when it had its gradient.
  struct Before {
    WriteId write;
    double norm;
  };

  void look_at_written();

  Debugger::LearningSink sink_;
  std::unordered_map<Handle, Parameter> parameters_;
  std::unordered_map<Handle, Before> awaiting_update_;
  double largest_gradient_ = 0;
};

}  // namespace culprit::probes
