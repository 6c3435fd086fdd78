#include "probes/run/harm_finder.h"

#include <algorithm>
#include <cmath>

#include "probes/run/measure.h"

namespace culprit::probes {

using namespace engine;

void HarmFinder::on_module(Module& module, const Value& output) {
  constexpr std::size_t kMostLayers = 200;
  const bool is_layer = std::ranges::count(module.members(), Module::Role::Child, &Module::Member::role) == 0;
  if (is_layer && output.is_tensor() && module.path != Symbol() && layers.size() < kMostLayers) {
    layers.push_back(
        {{"module", module.path.text()}, {"magnitude", json_number(largest_magnitude(output.tensor()))}});
  }
  HarmWatcher::on_module(module, output);
}

void HarmFinder::on_update(Optimizer& optimizer, const Tensor& parameter) {
  inspect(parameter->grad, {"gradient", parameter->name});
  for (const char* name : {"lr", "eps"}) {
    if (const auto value = optimizer.setting(parameter, name)) optimizer_settings[name] = *value;
  }
}

void HarmFinder::after_tick() {
  // An optimizer's kernel only raises the flag, and does not say for which parameter.
  run_.inventory().for_each_state([](const Tensor& state) { state.buffer().scanned = false; });
  HarmWatcher::after_tick();
}

void HarmFinder::inspect(const Tensor& tensor, const Sink& sink) {
  run_.context().backend->take_non_finite_flag();
  if (first || !has_non_finite(tensor, sink.infinities)) return;
  const Operand values = trace_.operand_of(tensor);
  values.for_each_offset([&](std::int64_t offset) {
    const double value = values.before->at(offset);
    if (first || !(std::isnan(value) || (sink.infinities && std::isinf(value)))) return;
    engine::Site site = sink.at_writer ? tensor.buffer().written_at : run_.context().site;
    site.when = run_.context().site.when;
    first = {sink.harm, sink.name, site, {values.before, offset}};
  });
}

void HarmFinder::on_non_finite_number(double /*loss*/) {
  if (!first) first = {"loss", kLoss, run_.context().site, trace_.host_read()};
}

}  // namespace culprit::probes
