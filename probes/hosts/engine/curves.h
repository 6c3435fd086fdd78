#pragma once

#include "probes/hosts/engine/losses.h"
#include "probes/report/curve.h"

namespace culprit::probes {

/// Writes the report's curves as the run goes.
class CurveRecorder : public LossWatcher {
 public:
  CurveRecorder(engine::Run& run, Report& report, bool gradient_norms);

  void before_tick() override;
  void on_update(engine::Optimizer& optimizer, const engine::Tensor& parameter) override;
  void after_tick() override;

  std::optional<double> latest_loss() const { return latest_loss_; }

 private:
  void on_root(const engine::Tensor& root) override;
  void record(const std::string& phase, engine::Symbol name, const engine::Value& value);
  void append(Curve& curve, double value) { add_point(curve, offered_[&curve]++, value); }

  Report& report_;
  bool gradient_norms_;
  bool in_step_ = false;
  std::vector<engine::Symbol> roots_;
  std::optional<double> gradient_squares_, latest_loss_;
  std::map<const Curve*, std::int64_t> offered_;  ///< How many values each curve has seen.
};

}  // namespace culprit::probes
