// A host that runs nothing. A test tells it what happened, and reads the findings.
#pragma once

#include <deque>

#include "probes/core/debugger.h"
#include "probes/report/finding.h"
#include "probes/rules/registry.h"

namespace culprit::probes {

/// Each op and event comes from a line of its own, unless `line` is set back as a loop would.
class FakeHost : public Host {
 public:
  struct Tensor {
    std::string name;
    Shape shape;
    bool needs_gradient = false;
    WriteId last_write = kNoWrite;
    Tensor* gradient = nullptr;

    TensorInfo info() {
      return {.last_write = &last_write,
              .storage = this,
              .shape = shape,
              .needs_gradient = needs_gradient,
              .is_parameter = !name.empty()};
    }
  };
  using Tensors = std::vector<Tensor*>;

  /// What is particular about one call.
  struct Call {
    std::optional<Shape> shape;  ///< Of the result, if it is not the first operand's.
    std::optional<double> scalar;
    Mode mode;
  };

  explicit FakeHost(std::string_view rule, EventSet missing = 0)
      : missing_(missing), rule_(find_rule(rule)), debugger(*this, {&rule_, 1}, 1 << 10) {}

  Tensor* input(Shape shape) { return &tensors_.emplace_back(Tensor{"", std::move(shape)}); }
  Tensor* weight(std::string name) { return &tensors_.emplace_back(Tensor{std::move(name), {4, 4}, true}); }

  /// An op whose name ends in `_` writes its first operand, and any other makes a new tensor.
  Tensor* call(std::string_view name, const Tensors& operands) { return call(name, operands, {}); }
  Tensor* call(std::string_view name, const Tensors& operands, const Call& given) {
    const Op& op = op_named(name);
    const bool in_place = name.ends_with('_');
    Tensor* result = in_place ? operands[0] : input(given.shape ? *given.shape : operands[0]->shape);
    std::vector<TensorInfo> infos;
    for (Tensor* operand : operands) {
      result->needs_gradient |= operand->needs_gradient && gradients_enabled && !op.has(kDetaches);
      infos.push_back(operand->info());
      infos.back().is_read = op.reads(infos.size() - 1);
    }
    if (in_place) infos[0].is_written = true;
    const TensorInfo made = result->info();
    CallSite site = next_site();
    site.op = &op;
    debugger.emit(OpCall{.site = site,
                         .op = &op,
                         .operands = infos,
                         .results = {&made, 1},
                         .scalar = given.scalar,
                         .mode = given.mode,
                         .gradients_enabled = gradients_enabled,
                         .first_node = {.sequence = nodes_++},
                         .nodes = result->needs_gradient ? 1 : 0});
    return result;
  }

  /// Runs every node that was made since the last backward, and adds to the gradients of `weights`.
  void backward(Tensor* root, const Tensors& weights = {}) {
    const CallSite site = next_site();
    const TensorInfo info = root->info();
    debugger.emit(Backward{site, {&info, 1}});
    for (; nodes_run_ < nodes_; ++nodes_run_) debugger.emit(NodeRun{{.sequence = nodes_run_}});
    for (Tensor* each : weights) {
      if (each->gradient == nullptr) each->gradient = input(each->shape);
      debugger.history.record(each->gradient->info(), Change::Overwritten, site);
    }
    debugger.emit(GradientsAccumulated{site, handles(weights)});
  }

  void make_optimizer(const Tensors& weights) {
    debugger.emit(ParametersAssigned{next_site(), this, handles(weights)});
  }

  void step(const Tensors& weights = {}) {
    const CallSite site = next_site();
    for (Tensor* each : weights) debugger.history.record(each->info(), Change::Overwritten, site);
    debugger.emit(OptimizerStep{site, this, handles(weights), false, std::vector(weights.size(), rate)});
    debugger.emit(WeightsUpdated{});
    ++tick_;
  }

  std::size_t verdicts() const { return incidents_.size(); }

  CallSite next_site() {
    const Handle here = &lines_.at(++line);
    return {.line = here, .entry = here, .model = model, .tick = tick_, .step = tick_};
  }

  /// Ends the run. Of the verdicts with one key, the last stands.
  std::vector<Finding> finish(const End& end = {}) {
    debugger.emit(end);
    std::vector<Finding> findings;
    for (const auto& [key, incident] : incidents_) findings.push_back(probes::describe(incident));
    return findings;
  }

  EventSet missing_events() const override { return missing_; }
  void take(const Verdict& verdict) override {
    std::erase_if(incidents_,
                  [&](const auto& each) { return !each.first.empty() && each.first == verdict.key; });
    incidents_.emplace_back(verdict.key, verdict.incident());
  }
  std::optional<ParameterState> parameter(Handle parameter) override {
    const auto& tensor = *static_cast<const Tensor*>(parameter);
    return ParameterState{parameter, tensor.last_write,
                          tensor.gradient ? std::optional(tensor.gradient->last_write) : std::nullopt};
  }
  std::optional<CallSite> mode_set_at(Handle /*module*/) override { return switched_at; }
  bool is_on_gpu() const override { return false; }
  Site describe(const CallSite& site) override {
    const auto* place = static_cast<const char*>(site.line);
    return {.file = "train.py",
            .line = place != nullptr ? static_cast<int>(place - lines_.data()) : 0,
            .op = site.op != nullptr ? site.op->name : "",
            .step = site.step};
  }
  std::string tensor_name(Handle storage) override { return static_cast<const Tensor*>(storage)->name; }
  std::string variable_of(Handle object) override { return object == this ? "optimizer" : ""; }
  std::vector<Handle> parameters_of(Handle /*module*/) override { return {}; }
  std::optional<EvalCall> eval_call(Handle /*module*/) override { return std::nullopt; }
  std::optional<double> loss_scale() override { return scale; }
  std::vector<Allocation> allocations() override { return live; }
  std::vector<Container> containers() override { return kept; }
  std::optional<CallSite> filled_at(const std::string& /*container*/, const CallSite& /*made_at*/) override {
    return std::nullopt;
  }
  std::vector<ParameterSample> sample(std::span<const Handle> /*parameters*/) override { return {}; }
  std::string random_state(Generator /*generator*/) override { return {}; }
  Handle module_at(std::string_view /*path*/) override { return nullptr; }
  std::optional<ModuleState> module(Handle /*module*/) override { return std::nullopt; }
  std::optional<std::int64_t> module_size(Handle /*module*/, std::string_view /*argument*/) override {
    return std::nullopt;
  }
  std::vector<std::string> poisoned() override { return spoiled; }
  std::string driver_of(const CallSite& site) override {
    return site.line == driver_line ? "transformers" : "";
  }
  std::optional<SetUpCall> set_up(SetUp what, Handle /*module*/, double /*number*/) override {
    return set_ups.contains(what) ? std::optional(SetUpCall{set_ups.at(what)}) : std::nullopt;
  }

 private:
  static std::vector<Handle> handles(const Tensors& tensors) { return {tensors.begin(), tensors.end()}; }

  EventSet missing_;
  const Rule* rule_;
  std::array<char, 4096> lines_{};  ///< Only their addresses matter.
  std::deque<Tensor> tensors_;
  std::vector<std::pair<std::string, Incident>> incidents_;
  std::int64_t tick_ = 0, nodes_ = 0, nodes_run_ = 0;

 public:
  Debugger debugger;
  int line = 0;  ///< The last that ran.
  bool gradients_enabled = true;
  Handle model = nullptr;  ///< That is running.
  std::optional<CallSite> switched_at;
  double rate = 0.1;
  std::optional<double> scale;
  std::vector<Allocation> live;
  std::vector<Container> kept;
  std::vector<std::string> spoiled;
  Handle driver_line = nullptr;  ///< That runs a library's loop.
  std::map<SetUp, CallSite> set_ups;
};

}  // namespace culprit::probes
