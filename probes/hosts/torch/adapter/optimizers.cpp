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

}  // namespace

Optimizers::Step::Step(Optimizers& optimizers, std::string_view name)
    : optimizers_(optimizers),
      outer_(std::exchange(innermost_step, this)),
      name_(std::hash<std::string_view>()(name)) {}

Optimizers::Step::~Step() { innermost_step = outer_; }

Optimizers::Step* Optimizers::Step::current() { return innermost_step; }

void Optimizers::Step::note_call(const Call& call) {
  if (!call.is_bookkeeping) return void(does_more_ |= bookkeeping_.has_value());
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

void Optimizers::note_group(const py::handle& optimizer, const py::handle& group) {
  stepped_.erase(optimizer.ptr());
  std::vector<at::Tensor> parameters;
  add_parameters(group, parameters);
  host_.debugger.emit(ParametersAssigned{host_.here(nullptr), optimizer.ptr(), handles_of(parameters),
                                         py::len(optimizer.attr("param_groups")) == 1, rate_of(group)});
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

void Optimizers::note_step(const py::handle& optimizer) {
  std::vector<at::Tensor> parameters;
  std::vector<double> rates;
  for (const py::handle group : optimizer.attr("param_groups")) {
    add_parameters(group, parameters);
    rates.resize(parameters.size(), rate_of(group));
  }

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
  // Settings that break an update do so at once, and the optimizer is still there to be asked for them.
  if (stepped_.insert(optimizer.ptr()).second && !host_.monitor.is_exact()) host_.monitor.settle();
  if (!rates.empty()) host_.replicas.note_rate(std::ranges::max(rates));
  static const Op& op = op_named("step");
  host_.debugger.emit(
      OptimizerStep{host_.here(&op, Pass::Update), optimizer.ptr(), handles_of(parameters), false, rates});
}

}  // namespace culprit::probes::adapter
