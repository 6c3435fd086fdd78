#pragma once

#include "probes/run/harm.h"
#include "probes/run/replayer.h"

namespace culprit::probes {

/// Decides, after each tick, whether a non-finite value has done harm, and whether the loop coped with it.
class NonFiniteProbe : public HarmFlag {
 public:
  NonFiniteProbe(Ledger& ledger, Replayer& replayer, const Masks& masks);

  /// Looks at the parameters and buffers that the run starts with.
  void check_start();

  void before_tick() override;
  void on_backward(std::span<const engine::Tensor> roots, std::span<engine::Node* const> order) override;
  void on_update(engine::Optimizer& optimizer, const engine::Tensor& parameter) override;
  void on_step_skipped(engine::Optimizer& optimizer) override;

  /// Call these after a tick, or after the refusal that cut one short. They return whether they have
  /// reported an error, after which the run cannot go on.
  bool judge_tick();
  bool judge_refused_tick();

  /// Reports the first step that the loop skipped. The run cannot go on afterwards.
  void report_skipped_steps();

 private:
  bool loop_coped() const;
  bool has_spoiled_gradients() const;
  void report(const engine::Moment& when);

  Ledger& ledger_;
  Replayer& replayer_;
  bool ran_backward_ = false, updated_ = false, scaler_skipped_ = false;
  std::optional<engine::Moment> first_skipped_;
  std::int64_t skipped_steps_ = 0;
  /// A step whose spoiled gradients no optimizer has applied and nothing has cleared, as yet.
  std::optional<engine::Moment> waiting_;
};

}  // namespace culprit::probes
