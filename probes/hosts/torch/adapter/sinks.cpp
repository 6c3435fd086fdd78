#include "sinks.h"

#include "torch_host.h"

namespace culprit::probes::adapter {

void Sinks::note_call(const Call& call) {
  if (call.site.pass != Pass::Forward) return;
  const Handle model = call.site.model;
  const bool reads_weight = std::ranges::any_of(call.operands, &Operand::is_parameter);
  if (model != nullptr && (reads_weight || call.schema->is_learning)) models_.insert(model);
  // Without modules, a forward is whatever computes with a weight and keeps the graph.
  const bool is_forward = model != nullptr
                              ? call.op().has(kLayer) && models_.count(model) != 0
                              : reads_weight && !call.results.empty() && call.results[0].requires_grad();
  if (!is_forward) return;
  if (model != nullptr) last_model_ = model;
  ran_backward_ = false;
  if (inspected_) host_.debugger.emit(*std::exchange(inspected_, std::nullopt));
  // The same bad value may come again, as a sample of the data set does.
  if (in_step_ && std::exchange(in_step_->was_inspected, false)) std::exchange(in_step_, nullptr)->birth = 0;
}

void Sinks::before_backward(bool is_scaled) {
  inspected_.reset();
  overflow_.reset();
  ran_backward_ = true;
  is_scaled_ = is_scaled;
}

void Sinks::after_update() {
  inspected_.reset();
  in_step_.reset();
  unused_gradient_.reset();
  looks_.clear();
}

}  // namespace culprit::probes::adapter
