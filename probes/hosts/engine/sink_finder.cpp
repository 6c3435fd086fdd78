#include "probes/hosts/engine/sink_finder.h"

#include <algorithm>
#include <cmath>

#include "probes/hosts/engine/measure.h"

namespace culprit::probes {

using namespace engine;

void SinkFinder::on_module(Module& module, const Value& output) {
  constexpr std::size_t kMostLayers = 200;
  const bool is_layer = std::ranges::count(module.members(), Module::Role::Child, &Module::Member::role) == 0;
  if (is_layer && output.is_tensor() && module.path != Symbol() && layers.size() < kMostLayers) {
    layers.push_back({module.path.text(), largest_magnitude(output.tensor())});
  }
  SinkWatcher::on_module(module, output);
}

void SinkFinder::on_update(Optimizer& optimizer, const Tensor& parameter) {
  SinkWatcher::on_update(optimizer, parameter);
  inspect(parameter->grad, {NanTrace::Sink::Gradient, parameter->name});
  learning_rate = optimizer.setting(parameter, "lr");
  epsilon = optimizer.setting(parameter, "eps");
}

void SinkFinder::on_step_skipped(Optimizer& /*optimizer*/, double /*loss_scale*/) { on_inspected({}); }

void SinkFinder::on_inspected(const Tensor& /*value*/) {
  if (first || in_gradient_) return;
  run_.inventory().for_each_state([&](const Tensor& state) {
    if (state->grad) inspect(state->grad, {NanTrace::Sink::Gradient, state->name});
  });
  in_gradient_ = std::exchange(first, std::nullopt);
}

void SinkFinder::after_tick() {
  SinkWatcher::after_tick();
  if (!first) first = in_gradient_;
}

void SinkFinder::inspect(const Tensor& tensor, const Sink& sink) {
  run_.context().backend->take_non_finite_flag();
  if (first || !has_non_finite(tensor, sink.infinities)) return;
  const Operand values = trace_.operand_of(tensor);
  values.for_each_offset([&](std::int64_t offset) {
    const double value = values.before->at(offset);
    if (first || !(std::isnan(value) || (sink.infinities && std::isinf(value)))) return;
    engine::ConfigSite site = sink.at_writer ? tensor.buffer().written_at : run_.context().site;
    site.when = run_.context().site.when;
    first = {sink.kind, sink.name, site, {values.before, offset}};
  });
}

void SinkFinder::on_non_finite_number() {
  if (!first) first = {NanTrace::Sink::Loss, kLoss, run_.context().site, trace_.host_read()};
}

}  // namespace culprit::probes
