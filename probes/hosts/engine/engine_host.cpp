// Questions and refusals. The events of a healthy run are in events.cpp.
#include "probes/hosts/engine/engine_host.h"

#include <numeric>

#include "probes/core/rule.h"
#include "probes/hosts/engine/config_code.h"
#include "probes/hosts/engine/fault_traces.h"
#include "probes/hosts/engine/measure.h"
#include "probes/rules/registry.h"

namespace culprit::probes {
namespace {

/// Only forward ops are recorded, and a replay finds what is older.
constexpr std::int64_t kHistoryLength = 1 << 14;

std::vector<const Rule*> chosen_rules(const DiagnosisOptions& options) {
  std::vector<const Rule*> rules;
  std::ranges::copy_if(all_rules(), std::back_inserter(rules), [&](const Rule* rule) {
    return !options.probes || options.probes->contains(std::string(rule->name));
  });
  return rules;
}

WeightsRefused refusal_of(const CallSite& site, const engine::LoadError& error) {
  WeightsRefused event{site};
  std::map left(error.given.begin(), error.given.end());
  for (const auto& [key, shape] : error.own) {
    const auto given = left.extract(key);
    if (given && given.mapped() != shape) {
      event.misfits.push_back({key, shape_of(given.mapped()), shape_of(shape)});
    } else {
      (given ? event.keys.loaded : event.keys.missing).push_back({key, shape_of(shape)});
    }
  }
  for (const auto& [key, shape] : error.given) {
    if (left.contains(key)) event.keys.unexpected.push_back({key, shape_of(shape)});
  }
  return event;
}

}  // namespace

EngineHost::EngineHost(engine::Run& run, const DiagnosisOptions& options)
    : run(run),
      sites(run.config()),
      ledger(options.is_known),
      replayer(run),
      debugger(*this, chosen_rules(options), kHistoryLength) {}

EventSet EngineHost::missing_events() const {
  return run.context().shapes_only ? kEvent<NonFinite> | kEvent<AllocationFailed> : 0;
}

void EngineHost::take(const Verdict& verdict) {
  if (verdict.standing != Verdict::Standing::Certain) replayer.pin_latest();
  ledger.add(verdict);
}

bool EngineHost::explain(const engine::ModelError& error) {
  const CallSite site = sites(error.site);
  if (const auto* assertion = dynamic_cast<const engine::RangeError*>(&error)) {
    const WriteId first_operand = error.operands.empty() ? kNoWrite : last_write(error.operands.front());
    const bool gradients_enabled = run.context().modes.grad;
    std::optional<OutOfBounds> event = trace_assert(*this, *assertion);
    if (!event) return debugger.emit(non_finite_in(*this, error.site.when));
    event->first_operand = first_operand;
    event->gradients_enabled = gradients_enabled;
    return debugger.emit(*event);
  }
  if (const auto* write = dynamic_cast<const engine::LeafWriteError*>(&error)) {
    const bool writes_graph = std::ranges::any_of(error.operands, [&](const engine::Tensor& operand) {
      return operand.requires_grad() && operand->storage != write->written->storage;
    });
    return debugger.emit(LeafWritten{site, write->written->storage.get(), !write->written->leaf_requires_grad,
                                     last_write(write->written), writes_graph});
  }
  if (const auto* load = dynamic_cast<const engine::LoadError*>(&error))
    return debugger.emit(refusal_of(site, *load));
  if (std::string_view(error.what()).starts_with(ScheduleOverrun::kMessage))
    return debugger.emit(ScheduleOverrun{site});
  const auto& refusal = dynamic_cast<const engine::OpError&>(error);
  OpRefused event{site, error.what(), refusal.hint};
  const bool takes_indices = site.op != nullptr && site.op->has(kTakesIndices);
  for (const engine::Tensor& operand : error.operands) {
    event.operands.push_back({shape_of(operand.shape()), std::string(name_of(operand.dtype())),
                              last_write(operand), takes_indices ? has_fractions(operand) : std::nullopt});
  }
  if (refusal.misfit) event.misfit = {refusal.misfit->argument, refusal.misfit->needed};
  return debugger.emit(event);
}

Handle EngineHost::remember(const engine::Tensor& parameter) {
  return parameters_.try_emplace(parameter.impl().get(), parameter).first->first;
}

std::optional<ParameterState> EngineHost::parameter(Handle parameter) {
  const engine::Tensor& tensor = parameters_.at(parameter);
  return ParameterState{tensor->storage.get(), last_write(tensor),
                        tensor->grad ? std::optional(last_write(tensor->grad)) : std::nullopt,
                        tensor.requires_grad(), static_cast<std::uint8_t>(kernels::size_of(tensor.dtype()))};
}

std::vector<ParameterSample> EngineHost::sample(std::span<const Handle> parameters) {
  const auto first_of = [](const engine::Tensor& tensor) {
    if (!tensor || !tensor.buffer().known || !tensor.is_contiguous()) return std::vector<double>();
    return tensor.alias({std::min(tensor.numel(), ParameterSample::kElements)}, {1}, tensor.offset())
        .values();
  };
  std::vector<ParameterSample> samples;
  for (const Handle handle : parameters) {
    const engine::Tensor& tensor = parameters_.at(handle);
    samples.push_back({std::string(name_of(tensor.dtype())), first_of(tensor), first_of(tensor->grad)});
  }
  return samples;
}

std::vector<ParameterNorms> EngineHost::norms(std::span<const Handle> parameters) {
  // In double precision, or a small update would not show.
  const auto norm_of = [](const engine::Tensor& tensor) -> double {
    if (!tensor || !tensor.buffer().known) return NAN;
    const std::vector<double> values = tensor.values();
    return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  };
  std::vector<ParameterNorms> norms;
  for (const Handle handle : parameters) {
    const engine::Tensor& tensor = parameters_.at(handle);
    norms.push_back({norm_of(tensor), norm_of(tensor->grad)});
  }
  return norms;
}

std::string EngineHost::random_state(Generator /*generator*/) {
  return fmt::format("{}:{}", run.context().modes.random.seed, run.context().modes.random.offset);
}

std::string EngineHost::tensor_name(Handle storage) {
  engine::Symbol found;
  run.inventory().for_each_state([&](const engine::Tensor& state) {
    if (state->storage.get() == storage && found.text().empty()) found = state->name;
  });
  for (const auto& [name, value] : run.interpreter().globals()) {
    if (value.is_tensor() && value.tensor()->storage.get() == storage && found.text().empty()) found = name;
  }
  return found.text();
}

std::string EngineHost::variable_of(Handle object) {
  for (const auto& each : run.inventory().optimizers()) {
    if (each.get() == object) return each->name.text();
  }
  for (const auto& each : run.inventory().schedules()) {
    if (each.get() == object) return each->name.text();
  }
  return {};
}

std::optional<std::int64_t> EngineHost::planned_calls(const CallSite& site) {
  if (site.phase < 0) return std::nullopt;
  const engine::PhaseConfig& phase = run.config().phases[site.phase];
  const auto* call = static_cast<const Location*>(site.line);
  if (always_runs(phase.step, call)) return run.all_epochs() * run.steps_in(site.phase);
  if (always_runs(phase.before, call) || always_runs(phase.after, call)) return run.all_epochs();
  return std::nullopt;
}

engine::Module* EngineHost::find_module(Handle module) const {
  for (const auto& each : run.inventory().modules()) {
    if (&each->path.text() == module) return each.get();
  }
  return nullptr;
}

std::optional<CallSite> EngineHost::mode_set_at(Handle module) {
  const engine::Module* found = find_module(module);
  return found != nullptr ? std::optional(sites(found->mode_set_at.value_or(found->created_at)))
                          : std::nullopt;
}

Handle EngineHost::module_at(std::string_view path) { return &engine::Symbol(path).text(); }

std::optional<ModuleState> EngineHost::module(Handle module) {
  engine::Module* found = find_module(module);
  if (found == nullptr) return std::nullopt;
  const bool is_trained = std::ranges::any_of(found->named_parameters(), [&](const auto& named) {
    return named.second.requires_grad() && run.inventory().optimizer_of(named.second) != nullptr;
  });
  const std::string_view path = found->path.text();
  const Handle parent = path.find('.') != path.npos ? module_at(path.substr(0, path.rfind('.'))) : nullptr;
  return ModuleState{found->path.text(), found->type_name(),       found->training,
                     is_trained,         sites(found->created_at), parent};
}

std::vector<Handle> EngineHost::parameters_of(Handle module) {
  std::vector<Handle> parameters;
  if (engine::Module* found = find_module(module)) {
    for (const auto& [name, parameter] : found->named_parameters()) parameters.push_back(remember(parameter));
  }
  return parameters;
}

std::optional<EvalCall> EngineHost::eval_call(Handle module) {
  const engine::Module* found = find_module(module);
  if (found == nullptr || found->training || !found->mode_set_at) return std::nullopt;
  // A model that is put in eval mode as it is built has no path yet.
  std::string subject = found->mode_set_on.text();
  for (const auto& each : run.inventory().modules()) {
    const bool is_same_call = each->mode_set_at && each->mode_set_at->where == found->mode_set_at->where;
    if (subject.empty() && is_same_call) subject = each->path.text();
  }
  return EvalCall{sites(*found->mode_set_at), module_at(subject), calls_method(run.config(), "train")};
}

std::optional<std::int64_t> EngineHost::module_size(Handle module, std::string_view argument) {
  const engine::Module* found = find_module(module);
  const engine::Value* size = found != nullptr ? found->find(argument) : nullptr;
  if (size == nullptr) return std::nullopt;
  if (size->is_integer()) return size->integer();
  const engine::Dims sizes = engine::to_dims(*size);
  return sizes.size() == 1 ? std::optional(sizes[0]) : std::nullopt;
}

std::vector<std::string> EngineHost::poisoned() {
  run.context().backend->take_non_finite_flag();
  return find_poisoned(run.inventory(), masks);
}

}  // namespace culprit::probes
