// PyTorch as a host. There is one, made when the adapter attaches, and it holds all of the adapter's state.
#pragma once

#include <atomic>
#include <mutex>

#include "batches.h"
#include "bounds.h"
#include "curves.h"
#include "diagnosis/collations.h"
#include "diagnosis/module_sites.h"
#include "diagnosis/refusals.h"
#include "diagnosis/replay_script.h"
#include "in_place.h"
#include "nan_monitor.h"
#include "optimizers.h"
#include "parameters.h"
#include "probes/core/debugger.h"
#include "probes/core/journal.h"
#include "program.h"
#include "readback.h"
#include "replicas.h"
#include "sinks.h"
#include "sites.h"
#include "steps.h"
#include "storages.h"
#include "taints.h"

namespace culprit::probes::adapter {

/// Whether it says that a device has failed for good, which no fault of ours would.
bool is_device_error(const std::exception& error);

class TorchHost final : public Host {
 public:
  TorchHost(Program program, Sites sites, bool saves_repros);

  /// Holds the adapter's one lock. It lets go of the GIL while it waits, since the holder may need it to
  /// report.
  class Lock {
   public:
    explicit Lock(TorchHost& host);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

    /// Whether this thread is inside the adapter already, and so the ops that it calls are our own.
    static bool is_held();

   private:
    TorchHost& host_;
  };

  /// Every way into the adapter goes through here: one thread at a time, and no exception gets out.
  // NOLINTNEXTLINE(bugprone-exception-escape): only a broken mutex throws outside the `try`.
  void guarded(const auto& work) noexcept {
    if (pauses != 0 || Lock::is_held()) return;
    const Lock lock(*this);
    journal.beat();
    try {
      work();
      program.forget_answers();
    } catch (const std::exception& error) {
      recover_from(error);
    }
  }

  /// Has PyTorch show every op to this host from now on.
  void observe();
  /// A host that is stopped looks at nothing, and PyTorch shows it no ops.
  void set_stopped(bool stopped);
  bool is_stopped() const { return is_stopped_; }
  /// Whether this thread is inside a backward pass.
  static bool in_backward();
  /// False if a profiler, say, wants to see this thread's ops too.
  static bool is_only_observer();

  /// The calling thread's site, now.
  CallSite here(const Op* op, Pass pass = Pass::Forward);
  /// The line that a function of culprit_watch gives as a Place, if it gives one.
  std::optional<CallSite> ask_site(const char* function, const auto&... arguments) {
    const Line* line = sites.line_at(program.ask<std::optional<Place>>(function, arguments...));
    return line != nullptr ? std::optional(CallSite{.line = line}) : std::nullopt;
  }
  /// The last write to a plain tensor's storage. One is recorded if no op was seen to make it.
  WriteId last_write(const at::Tensor& tensor);
  History& history() { return debugger.history; }
  /// By storage.
  std::map<Handle, std::string> tensor_names();
  std::string tensor_name(Handle storage) override;
  /// Tells the rules, if that is what an error's message is about.
  bool explain_out_of_memory(const std::string& message, const CallSite& site);
  Site describe(const CallSite& site) override;
  /// With no moment. The line may be null.
  Site describe_line(Handle line);

  /// In a forked child.
  void after_fork();
  /// Ends all work on devices, after an assert or another error that they do not recover from.
  void lose_device();
  bool has_lost_device() const { return has_lost_device_; }
  bool can_read(const at::Tensor& tensor) const { return tensor.is_cpu() || !has_lost_device_; }

  /// While this is above 0, no event is looked at. A CUDA graph that is being captured must not get our ops.
  std::atomic<int> pauses = 0;
  std::atomic<bool> has_run_out_of_data = false;  ///< The last DataLoader to be asked for a batch has.
  bool has_loaded_weights = false;
  bool is_cut_short = false;  ///< By a limit on its steps.
  bool is_rank = false;       ///< It has joined a process group.
  const bool saves_repros;
  WriteId session_began = 0;
  int session = 0;  ///< How often it has started afresh.
  Repro repro;      ///< To save with the next verdict.
  /// While this is set, a verdict stands only if the job fails of the error that it names.
  std::string pending_error;
  /// In a child that runs a compiled region again: the line that had called it.
  Handle compiled_call = nullptr;
  /// The last call into a region of torch.compile, whose kernels cannot be seen.
  std::optional<CallSite> last_compiled_site;
  std::optional<CallSite> last_graph_replay;  ///< Of a CUDA graph of the program's own, which is as opaque.
  ModuleSites built_at, switched_at;

  Program program;
  Sites sites;
  Schemas schemas;
  Storages storages;
  Graph graph;
  Steps steps{*this};
  Parameters parameters{*this};
  Optimizers optimizers{*this};
  Batches batches{*this};
  Collations collations{*this};
  BoundsChecks bounds{*this};
  InPlaceWrites in_place{*this};
  Refusals refusals{*this};
  Taints taints{*this};
  Sinks sinks{*this};
  Debugger debugger;
  Readback readback;
  Tape tape{storages, debugger.history};
  NanMonitor monitor{*this};
  Curves curves{*this};
  ReplayScripts scripts{*this};
  JournalWriter journal;
  Waypoints waypoints{*this};
  Collectives collectives{*this};
  Replicas replicas{*this};

 private:
  void take(const Verdict& verdict) override;
  std::optional<ParameterState> parameter(Handle parameter) override {
    return parameters.state_of(parameter);
  }
  std::optional<CallSite> mode_set_at(Handle module) override;
  bool is_on_gpu() const override;
  std::string variable_of(Handle object) override;
  Handle module_at(std::string_view path) override;
  std::optional<ModuleState> module(Handle module) override;
  std::vector<Handle> parameters_of(Handle module) override;
  std::optional<EvalCall> eval_call(Handle module) override;
  std::optional<std::int64_t> module_size(Handle module, std::string_view argument) override;
  std::vector<std::string> poisoned() override;
  std::optional<double> loss_scale() override;
  std::vector<ParameterSample> sample(std::span<const Handle> parameters) override;
  std::vector<ParameterNorms> norms(std::span<const Handle> parameters) override;
  std::string random_state(Generator generator) override;
  std::vector<Allocation> allocations() override;
  std::vector<Container> containers() override;
  std::optional<CallSite> filled_at(const std::string& container, const CallSite& made_at) override;
  std::optional<CallSite> seeded_at(const CallSite& draw) override;
  std::optional<std::pair<std::int64_t, std::int64_t>> rounds_of_loop() override;
  std::string driver_of(const CallSite& site) override;
  std::string last_driver() override;
  std::string package_of(const CallSite& site) override;
  std::optional<SetUpCall> set_up(SetUp what, Handle module, double number) override;

  void open_journal();
  void recover_from(const std::exception& error) noexcept;
  /// Tells the supervisor, once, that something went unchecked through a fault of ours. What a signal handler
  /// raised while our Python was running belongs to the program, which gets it at its next instruction.
  void report_internal_error(const std::exception& error) noexcept;

  std::vector<std::string> library_folders_;
  at::CallbackHandle callback_ = 0;
  std::mutex mutex_;
  bool has_reported_error_ = false, has_lost_device_ = false, is_stopped_ = false;
};

}  // namespace culprit::probes::adapter
