#include "optimizers.h"

#include "running_call.h"
#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

constexpr int kStepsToLearn = 2;

thread_local Optimizers::Step* innermost_step = nullptr;

void add_parameters(const py::handle& group, std::vector<at::Tensor>& parameters) {
  for (const py::handle parameter : group["params"]) parameters.push_back(parameter.cast<at::Tensor>());
}

/// A rate that is a tensor could not be read without a wait.
double rate_of(const py::handle& group) {
  PyObject* rate = PyDict_Check(group.ptr()) ? PyDict_GetItemString(group.ptr(), "lr") : nullptr;
  return rate != nullptr && (PyFloat_Check(rate) || PyLong_Check(rate)) ? PyFloat_AsDouble(rate) : NAN;
}

std::pair<std::vector<at::Tensor>, std::vector<double>> parameters_and_rates(const py::handle& optimizer) {
  std::vector<at::Tensor> parameters;
  std::vector<double> rates;
  for (const py::handle group : optimizer.attr("param_groups")) {
    add_parameters(group, parameters);
    rates.resize(parameters.size(), rate_of(group));
  }
  return {std::move(parameters), std::move(rates)};
}

}  // namespace

Optimizers::Step::Step(Optimizers& optimizers, std::string_view name)
    : optimizers_(optimizers),
      outer_(std::exchange(innermost_step, this)),
      name_(std::hash<std::string_view>()(name)),
      module_(optimizers.host_.sites.current().module) {}

Optimizers::Step::~Step() { innermost_step = outer_; }

Optimizers::Step* Optimizers::Step::current() { return innermost_step; }

void Optimizers::Step::note_call(const Call& call) {
  if (!call.is_bookkeeping) {
    does_more_ |= bookkeeping_.has_value();
    is_in_forward_ |= call.site.pass == Pass::Forward && call.op().has(kLayer | kLoss);
    return;
  }
  const auto is_updated = [](const Operand& operand) { return operand.is_written && operand.is_parameter; };
  if (writer_ == nullptr && std::ranges::any_of(call.operands, is_updated)) writer_ = call.schema;
  if (bookkeeping_) return;
  bookkeeping_ = call.site;
  const Habit& habit = optimizers_.habit_of(*this);
  if (habit.plain_steps >= kStepsToLearn && !habit.does_more && !optimizers_.host_.monitor.is_exact() &&
      TorchHost::is_only_observer()) {
    unobserved_.emplace();
  }
}

std::vector<Handle> Optimizers::handles_of(const std::vector<at::Tensor>& parameters) {
  std::vector<Handle> handles;
  handles.reserve(parameters.size());
  for (const at::Tensor& parameter : parameters) handles.push_back(host_.parameters.add(parameter));
  return handles;
}

void Optimizers::announce(const py::handle& optimizer, const py::handle& group, const CallSite& site,
                          bool is_first, double rate) {
  std::vector<at::Tensor> parameters;
  add_parameters(group, parameters);
  host_.debugger.emit(ParametersAssigned{site, optimizer.ptr(), handles_of(parameters), is_first, rate});
}

void Optimizers::note_group(const py::handle& optimizer, const py::handle& group) {
  const bool is_first = py::len(optimizer.attr("param_groups")) == 1;
  if (is_first) known_[optimizer.ptr()] = {.announced_in = host_.session};
  Known& known = recalled(optimizer);
  known.stepped_in.reset();
  const auto& [site, rate] = known.groups.emplace_back(host_.here(nullptr), rate_of(group));
  announce(optimizer, group, site, is_first, rate);
}

void Optimizers::note_schedule(const py::handle& optimizer, const ScheduleMade& event) {
  recalled(optimizer).schedules.push_back(event);
  host_.debugger.emit(event);
}

void Optimizers::note_gap() {
  known_.clear();
  host_.program.ask<void>("hooks.find_optimizers");
}

Optimizers::Known& Optimizers::recalled(const py::handle& optimizer) {
  Known& known = known_[optimizer.ptr()];
  if (std::exchange(known.announced_in, host_.session) == host_.session) return known;
  if (known.groups.empty()) {
    known.groups.emplace_back(host_.here(nullptr), NAN);
    known.stepped_in = -1;
  }
  std::size_t place = 0;
  for (const py::handle group : optimizer.attr("param_groups")) {
    const auto& [site, rate] = known.groups[std::min(place, known.groups.size() - 1)];
    announce(optimizer, group, site, place++ == 0, known.stepped_in ? NAN : rate);
  }
  // One that is under way could not be judged by the rest of its course.
  for (const ScheduleMade& schedule : known.schedules) host_.debugger.emit(schedule);
  return known;
}

void Optimizers::recall_those_in_use() {
  if (host_.session == 0 || !std::exchange(host_.parameters.has_new_ones_in_use, false)) return;
  const auto is_in_use = [&](const at::Tensor& parameter) { return host_.parameters.is_in_use(parameter); };
  for (const py::handle optimizer : host_.program.ask<py::list>("hooks.live_optimizers")) {
    if (std::ranges::any_of(parameters_and_rates(optimizer).first, is_in_use)) recalled(optimizer);
  }
}

bool Optimizers::has_one_at_rest() const {
  return std::ranges::any_of(known_, [&](const auto& each) {
    const Known& known = each.second;
    return known.announced_in == host_.session && known.stepped_in.value_or(host_.session) < host_.session;
  });
}

void Optimizers::record_unobserved(const Step& step, const std::vector<at::Tensor>& parameters) {
  CallSite site = *step.bookkeeping_;
  const Schema& writer = *habit_of(step).writer;
  site.op = writer.op;
  RunningCall update(host_, writer, site);
  for (const at::Tensor& parameter : parameters) {
    if (!is_plain(parameter) || !parameter.grad().defined()) continue;
    const Write* last = host_.history().at(host_.last_write(parameter));
    update.add_written(parameter, last != nullptr ? last->version : version_of(parameter) - 1);
  }
  update.end({});
}

void Optimizers::add_to_curves(const py::handle& optimizer, const std::vector<at::Tensor>& parameters,
                               const std::vector<double>& rates) {
  const auto& groups = recalled(optimizer).groups;
  host_.curves.end_step(
      {.made_at = groups.empty() ? nullptr : line_at(groups[0].first),
       .parameters = parameters,
       .rate = rates.empty() ? NAN : std::ranges::max(rates),
       .unscales = host_.curves.is_scaled() && !py::getattr(optimizer, "grad_scale", py::none()).is_none()});
}

void Optimizers::note_skipped_step(const py::handle& optimizer) {
  const auto [parameters, rates] = parameters_and_rates(optimizer);
  add_to_curves(optimizer, parameters, rates);
}

void Optimizers::note_step(const py::handle& optimizer) {
  const auto [parameters, rates] = parameters_and_rates(optimizer);
  Step* step = Step::current();
  if (step != nullptr && step->unobserved_) {
    step->unobserved_.reset();
    record_unobserved(*step, parameters);
  } else if (step != nullptr && step->bookkeeping_) {
    Habit& habit = habit_of(*step);
    // The parameters of FSDP are wrappers, and only the ops tell what memory is behind them.
    habit.does_more |= step->does_more_ || !std::ranges::all_of(parameters, is_plain);
    if (step->writer_ != nullptr) habit = {step->writer_, habit.plain_steps + 1, habit.does_more};
  }
  // An optimizer may wrap another, or call the step of its base class.
  if (step != nullptr && !step->is_outermost()) return;
  Known& known = recalled(optimizer);
  known.schedules.clear();
  // Settings that break an update do so at once, and the optimizer is still there to be asked for them.
  if (!std::exchange(known.stepped_in, host_.session) && !host_.monitor.is_exact()) host_.monitor.settle();
  // One that steps in each parameter's hook has thousands of steps to a loss.
  if (!TorchHost::in_backward()) add_to_curves(optimizer, parameters, rates);
  if (!rates.empty()) host_.replicas.note_rate(std::ranges::max(rates));
  static const Op& op = op_named("step");
  host_.debugger.emit(
      OptimizerStep{host_.here(&op, Pass::Update), optimizer.ptr(), handles_of(parameters), false, rates});
}

}  // namespace culprit::probes::adapter
