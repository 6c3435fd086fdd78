// The places where a non-finite value does harm. A healthy run scans them into one flag; a replay
// looks at each in turn.
#pragma once

#include "probes/core/events.h"
#include "probes/hosts/engine/losses.h"

namespace culprit::probes {

/// Buffers that began with non-finite values, as masks do, by the id of their name. True if the config's
/// own code put a NaN there, so that no value spoils it.
using Masks = std::map<std::uint32_t, bool>;

class SinkWatcher : public LossWatcher {
 public:
  SinkWatcher(engine::Run& run, const Masks& masks) : LossWatcher(run), masks_(masks) {}

  void before_tick() override;
  void on_loss_scaled(const engine::Tensor& loss, const engine::Tensor& scaled) override;
  void on_op(const engine::Op& op, std::span<const engine::Value> arguments,
             const engine::Value& result) override;
  void on_update(engine::Optimizer& optimizer, const engine::Tensor& parameter) override;
  void on_module(engine::Module& module, const engine::Value& output) override;
  void after_tick() override;

 protected:
  struct Sink {
    NanTrace::Sink kind;
    engine::Symbol name;
    bool infinities = true;
    bool at_writer = false;  ///< Whether the harm was done by the tensor's last write, not by the present op.
  };

  virtual void inspect(const engine::Tensor& tensor, const Sink& sink) = 0;
  /// The loss is a Python number, and not finite.
  virtual void on_non_finite_number() = 0;
  /// The loop asks about a value between backward and the update, as one does that may skip the step.
  virtual void on_inspected(const engine::Tensor& value) = 0;
  /// Optimizers' kernels raise the flag for what they write, so the cheap watcher leaves that out.
  virtual bool needs_scan(const engine::ConfigSite& last_write) const = 0;

  const Masks& masks_;
  struct {
    bool scaled_loss = false, ran_backward = false, updated = false;
  } tick_;

 private:
  void on_root(const engine::Tensor& root) override;
};

/// The cheap watcher.
class SinkFlag : public SinkWatcher {
 public:
  using SinkWatcher::SinkWatcher;

  /// Whether any harm was done since the last call. Waits for the device.
  bool take();

 private:
  void inspect(const engine::Tensor& tensor, const Sink& sink) override;
  void on_non_finite_number() override { was_raised_ = true; }
  void on_inspected(const engine::Tensor& value) override;
  bool needs_scan(const engine::ConfigSite& last_write) const override;

  bool was_raised_ = false, saw_bad_gradient_ = false;
};

/// Whether a write is the loading of a weights file.
bool is_loaded(const engine::ConfigSite& write);

Masks find_masks(const engine::Inventory& inventory);

/// The names of the parameters and buffers that are spoiled now.
std::vector<std::string> find_poisoned(const engine::Inventory& inventory, const Masks& masks);

}  // namespace culprit::probes
