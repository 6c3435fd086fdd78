#include "probes/core/learning.h"

namespace culprit::probes {
namespace {

constexpr Rule kNoRule{};
constexpr double kRoundingShare = 1e-5;

}  // namespace

Learning::Learning(Debugger& debugger, Debugger::LearningSink sink)
    : Detector(debugger, kNoRule), sink_(std::move(sink)) {}

void Learning::on(const GradientsAccumulated& event) {
  std::vector<Handle> due;
  for (const Handle handle : event.parameters) {
    Parameter& parameter = parameters_[handle];
    if (parameter.has_learned || awaiting_update_.contains(handle)) continue;
    if (++parameter.gradients < parameter.next_look) continue;
    parameter.next_look = parameter.gradients + parameter.gradients / 8 + 1;
    due.push_back(handle);
  }
  if (due.empty()) return;
  const std::vector<ParameterNorms> norms = host.norms(due);
  for (const ParameterNorms& each : norms) {
    if (std::isfinite(each.gradient)) largest_gradient_ = std::max(largest_gradient_, each.gradient);
  }
  for (std::size_t i = 0; i < norms.size(); ++i) {
    const std::optional<ParameterState> state = host.parameter(due[i]);
    if (!state || !(norms[i].gradient > 0) || !std::isfinite(norms[i].gradient + norms[i].values)) continue;
    // A bias before a batch norm gets only rounding errors, which move it or not by chance. Any update
    // counts.
    const bool is_rounding = norms[i].gradient < kRoundingShare * largest_gradient_;
    awaiting_update_[due[i]] = {state->value, is_rounding ? NAN : norms[i].values};
  }
}

void Learning::look_at_written() {
  std::vector<Handle> written;
  std::vector<double> norms_before;
  std::erase_if(awaiting_update_, [&](const auto& entry) {
    const std::optional<ParameterState> state = host.parameter(entry.first);
    if (state && state->value == entry.second.write) return false;
    const Write* write = state ? history.at(state->value) : nullptr;
    if (write != nullptr && !write->site.has(kLoading)) {
      written.push_back(entry.first);
      norms_before.push_back(entry.second.norm);
    }
    return true;
  });
  if (written.empty()) return;
  const std::vector<ParameterNorms> norms = host.norms(written);
  std::vector<std::string> names;
  for (std::size_t i = 0; i < norms.size(); ++i) {
    if (!std::isfinite(norms[i].values) || norms[i].values == norms_before[i]) continue;
    parameters_[written[i]].has_learned = true;
    std::string name = host.tensor_name(host.parameter(written[i])->storage);
    if (!name.empty()) names.push_back(std::move(name));
  }
  if (!names.empty()) sink_(names);
}

}  // namespace culprit::probes
