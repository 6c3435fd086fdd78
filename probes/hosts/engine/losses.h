#pragma once

#include "probes/hosts/engine/tick_observer.h"

namespace culprit::probes {

/// Knows a step's losses: `loss` if the step assigned it, and whatever backward() started from, before
/// any loss scaling.
class LossWatcher : public TickObserver {
 public:
  explicit LossWatcher(engine::Run& run) : run_(run) {}

  void before_tick() override;
  void on_loss_scaled(const engine::Tensor& loss, const engine::Tensor& scaled) override;
  void on_backward(std::span<const engine::Tensor> roots, std::span<engine::Node* const> order) override;

 protected:
  virtual void on_root(const engine::Tensor& root) = 0;
  /// Null unless this tick assigned it.
  const engine::Value* assigned_loss() const;
  /// The variable that holds this tensor, if one does.
  std::optional<engine::Symbol> variable_holding(const engine::Tensor& tensor) const;

  static inline const engine::Symbol kLoss = "loss";
  engine::Run& run_;

 private:
  std::uint64_t assignments_ = 0;
  std::vector<std::pair<engine::Tensor, engine::Tensor>> scaled_;
};

}  // namespace culprit::probes
