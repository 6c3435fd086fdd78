// The places where a non-finite value does harm. A healthy run scans them into one flag; a replay
// looks at each in turn.
#pragma once

#include "probes/run/losses.h"

namespace culprit::probes {

/// Buffers that began with non-finite values, as masks do, by name. True if those included a NaN.
using Masks = std::map<std::uint32_t, bool>;

class HarmWatcher : public LossWatcher {
 public:
  HarmWatcher(engine::Run& run, const Masks& masks) : LossWatcher(run), masks_(masks) {}

  void on_module(engine::Module& module, const engine::Value& output) override;
  void after_tick() override;

 protected:
  struct Sink {
    std::string_view harm;  ///< As docs/incidents.md names it.
    engine::Symbol name;
    bool infinities = true;
    bool at_writer = false;  ///< Whether the harm was done by the tensor's last write, not by the present op.
  };

  virtual void inspect(const engine::Tensor& tensor, const Sink& sink) = 0;
  virtual void on_non_finite_number(double loss) = 0;

  const Masks& masks_;

 private:
  void on_root(const engine::Tensor& root) override;
};

/// The cheap watcher. Optimizers' kernels raise the flag for gradients and parameters themselves.
class HarmFlag : public HarmWatcher {
 public:
  using HarmWatcher::HarmWatcher;

  /// Whether any harm was done since the last call. Waits for the device.
  bool take();

 private:
  void inspect(const engine::Tensor& tensor, const Sink& sink) override;
  void on_non_finite_number(double /*loss*/) override { number_ = true; }

  bool number_ = false;
};

Masks find_masks(const engine::Inventory& inventory);

/// The names of the parameters and buffers that are spoiled now.
std::vector<std::string> find_poisoned(const engine::Inventory& inventory, const Masks& masks);

}  // namespace culprit::probes
