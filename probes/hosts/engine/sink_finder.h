#pragma once

#include "probes/hosts/engine/sinks.h"
#include "probes/hosts/engine/trace.h"

namespace culprit::probes {

/// The watcher of a traced replay: it finds the first value that does harm.
class SinkFinder : public SinkWatcher {
 public:
  struct Hit {
    NanTrace::Sink kind;
    engine::Symbol tensor;
    engine::ConfigSite site;
    Element element;  ///< Has no content if it is a Python number that no tensor gave.
  };

  SinkFinder(engine::Run& run, const Masks& masks, Trace& trace) : SinkWatcher(run, masks), trace_(trace) {}

  void on_module(engine::Module& module, const engine::Value& output) override;
  void on_update(engine::Optimizer& optimizer, const engine::Tensor& parameter) override;
  void on_step_skipped(engine::Optimizer& optimizer, double loss_scale) override;
  void after_tick() override;

  std::optional<Hit> first;
  std::vector<NanTrace::Layer> layers;  ///< Each layer's largest output, in the order of the forward.
  std::optional<double> learning_rate, epsilon;  ///< Of the last update before the harm.

 private:
  void inspect(const engine::Tensor& tensor, const Sink& sink) override;
  void on_non_finite_number() override;
  void on_inspected(const engine::Tensor& value) override;
  bool needs_scan(const engine::ConfigSite& /*last_write*/) const override { return true; }

  Trace& trace_;
  std::optional<Hit> in_gradient_;  ///< It counts only if nothing else is hit.
};

}  // namespace culprit::probes
