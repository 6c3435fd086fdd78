#pragma once

#include "probes/run/harm.h"
#include "probes/run/trace.h"

namespace culprit::probes {

/// The watcher of a traced replay: it finds the first value that does harm.
class HarmFinder : public HarmWatcher {
 public:
  struct Harm {
    std::string_view kind;
    engine::Symbol tensor;
    engine::Site site;
    Element element;  ///< Has no content if it is a Python number that no tensor gave.
  };

  HarmFinder(engine::Run& run, const Masks& masks, Trace& trace) : HarmWatcher(run, masks), trace_(trace) {}

  void on_module(engine::Module& module, const engine::Value& output) override;
  void on_update(engine::Optimizer& optimizer, const engine::Tensor& parameter) override;
  void after_tick() override;

  std::optional<Harm> first;
  Json layers = Json::array();  ///< Each layer's largest output, in the order of the forward.
  std::map<std::string, double> optimizer_settings;  ///< Of the last update before the harm.

 private:
  void inspect(const engine::Tensor& tensor, const Sink& sink) override;
  void on_non_finite_number(double loss) override;

  Trace& trace_;
};

}  // namespace culprit::probes
