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
  std::string optimizer_name(Handle optimizer) override;
  Handle module_at(std::string_view path) override;
  std::optional<ModuleState> module(Handle module) override;
  std::optional<std::int64_t> module_size(Handle module, std::string_view argument) override;
  std::vector<std::string> poisoned() override;

  void before_tick() override;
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

  engine::Module* find_module(Handle module) const;
  Handle remember(const engine::Tensor& parameter);
  void announce_gradients();
  /// Looks over the graph before a backward runs, for saved tensors that were overwritten or freed.
  void check_graph(std::span<engine::Node* const> order);

  std::unordered_map<Handle, engine::Tensor> parameters_;
  std::size_t optimizers_announced_ = 0;
  std::optional<CallSite> gradients_off_at_;

  // Of the op, the backward pass or the optimizer's step that is running. They are kept for their memory.
  std::uint64_t nodes_before_ = 0;
  std::vector<Handle> written_, accumulated_, updated_;
  std::vector<TensorInfo> operands_, results_;
  CallSite backward_;
};

}  // namespace culprit::probes
