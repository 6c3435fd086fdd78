#pragma once

#include "probes/hosts/engine/engine_host.h"

namespace culprit::probes {

/// Tells the rules, after each tick, whether a non-finite value reached a sink, and what the loop did then.
class NanMonitor : public SinkFlag {
 public:
  explicit NanMonitor(EngineHost& host) : SinkFlag(host.run, host.masks), host_(host) {}

  /// Looks at the parameters and buffers that the run starts with.
  void check_start();
  void check_tick();
  /// For a tick that an op's refusal cut short. True if it met a non-finite value first.
  bool check_refused_tick();

 private:
  void on_step_skipped(engine::Optimizer& optimizer, double loss_scale) override;

  bool loop_left_it_out() const;
  bool has_spoiled_gradients() const;

  EngineHost& host_;
  std::optional<double> overflow_scale_;
  /// A step whose spoiled gradients no optimizer has applied and nothing has cleared, as yet.
  std::optional<engine::Moment> waiting_;
};

}  // namespace culprit::probes
