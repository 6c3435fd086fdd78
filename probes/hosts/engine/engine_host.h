// The engine as a host: its observer's calls become events, and its inventory answers the rules' questions.
#pragma once

#include <unordered_map>

#include "engine/tensor/errors.h"
#include "probes/core/debugger.h"
#include "probes/hosts/engine/ledger.h"
#include "probes/hosts/engine/options.h"
#include "probes/hosts/engine/replayer.h"
#include "probes/hosts/engine/sinks.h"
#include "probes/hosts/engine/sites.h"

namespace culprit::probes {

/// Ends a tick at the point where PyTorch would raise, once the rules have been told why.
struct Stop {
  const Location* where = engine::context().site.where;
};

class EngineHost : public Host, public TickObserver {
 public:
  EngineHost(engine::Run& run, const DiagnosisOptions& options);

  /// Tells the rules why a tick ended early. False if none of them listens.
  bool explain(const engine::ModelError& error);

  /// The last write to the tensor's storage. One is recorded if no op was seen to make it.
  WriteId last_write(const engine::Tensor& tensor);
  CallSite here() { return sites(run.context().site); }

  engine::Run& run;
  Sites sites;
  Ledger ledger;
  Replayer replayer;
  Masks masks;
  std::set<const engine::Column*> scanned_columns;  ///< Whose offenders have been counted.
  Debugger debugger;

 private:
  EventSet missing_events() const override;
  void take(const Verdict& verdict) override;
  std::optional<ParameterState> parameter(Handle parameter) override;
  std::optional<CallSite> mode_set_at(Handle module) override;
  bool is_on_gpu() const override { return !run.context().backend->is_host(); }
  Site describe(const CallSite& site) override { return sites.describe(site); }
  std::string tensor_name(Handle storage) override;
  std::string variable_of(Handle object) override;
  Handle module_at(std::string_view path) override;
  std::optional<ModuleState> module(Handle module) override;
  std::vector<Handle> parameters_of(Handle module) override;
  std::optional<EvalCall> eval_call(Handle module) override;
  std::optional<std::int64_t> module_size(Handle module, std::string_view argument) override;
  std::vector<std::string> poisoned() override;
  std::optional<double> loss_scale() override { return loss_scale_; }
  std::vector<ParameterSample> sample(std::span<const Handle> parameters) override;
  std::vector<ParameterNorms> norms(std::span<const Handle> parameters) override;
  std::string random_state(Generator generator) override;
  std::vector<Allocation> allocations() override;
  std::vector<Container> containers() override;
  std::optional<CallSite> filled_at(const std::string& container, const CallSite& made_at) override;
  std::optional<std::int64_t> planned_calls(const CallSite& site) override;

  void before_tick() override;
  void after_tick() override { is_in_tick_ = false; }
  void on_batch(std::size_t column, const engine::Tensor& values) override;
  void before_op(const engine::Op& op) override;
  void on_write(const engine::Tensor& target) override;
  void on_op(const engine::Op& op, std::span<const engine::Value> arguments,
             const engine::Value& result) override;
  void on_backward(std::span<const engine::Tensor> roots, std::span<engine::Node* const> order) override;
  void on_accumulate(const engine::Tensor& leaf) override;
  void on_update(engine::Optimizer& optimizer, const engine::Tensor& parameter) override;
  void on_step(engine::Optimizer& optimizer) override;
  void on_step_skipped(engine::Optimizer& optimizer, double loss_scale) override;
  void on_zero_grad() override;
  void before_clipping() override { clipping_since_ = debugger.history.now(); }
  void on_clipping(double limit) override;
  void on_group(double rate) override { rate_ = rate; }
  void on_unscale(double loss_scale) override { loss_scale_ = loss_scale; }
  void on_schedule_step(engine::Schedule& schedule) override;
  void on_load(engine::Module& module, engine::Dict& state) override;
  void on_out_of_memory(std::size_t bytes) override;

  engine::Module* find_module(Handle module) const;
  Handle remember(const engine::Tensor& parameter);
  /// What was done while the objects were built, when no observer was there yet.
  void announce_set_up();
  void announce_optimizers();
  void announce_gradients();
  /// Looks over the graph before a backward runs, for saved tensors that were overwritten or freed.
  void check_graph(std::span<engine::Node* const> order);

  std::unordered_map<Handle, engine::Tensor> parameters_;
  std::size_t optimizers_announced_ = 0, schedules_announced_ = 0;
  std::optional<CallSite> gradients_off_at_;
  std::optional<double> loss_scale_;
  DataPass pass_;
  bool has_begun_ = false, is_in_tick_ = false;
  /// The latest result with a graph, which leads to the activations of a forward that no variable holds yet.
  std::weak_ptr<engine::TensorImpl> last_activation_;

  // Of the op, the backward pass or the optimizer's step that is running. They are kept for their memory.
  std::uint64_t nodes_before_ = 0;
  std::vector<Handle> written_, accumulated_, updated_;
  std::vector<TensorInfo> operands_, results_, batch_;
  std::vector<std::int64_t> axes_;
  std::vector<double> rates_;
  double rate_ = NAN;
  WriteId clipping_since_ = kNoWrite;
  CallSite backward_;
};

}  // namespace culprit::probes
