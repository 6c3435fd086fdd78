#pragma once

#include "probes/hosts/engine/curves.h"
#include "probes/hosts/engine/nan_monitor.h"

namespace culprit::probes {

/// One run with its rules, from the first tick to the findings.
class Session : private engine::Observer {
 public:
  /// Is given new findings before they enter the report, while the run stands at their fault.
  using OnFindings = std::function<void(engine::Run&, std::span<Finding>)>;

  /// Throws InputError.
  Session(const engine::Config& config, kernels::Backend& backend, const DiagnosisOptions& options,
          Report& report, OnFindings on_findings);

  /// Fills in the report's steps, curves and findings, also when it throws InputError.
  void run_to_end();

  EngineHost& host() { return host_; }

 private:
  void attach_observers();
  bool is_at_limit() const;
  void run_ticks();
  /// False if an error cut it short.
  bool run_tick();
  /// Leaves out what is left of the tick that began at `start`, after an error that the user knows of.
  void go_on_after(const engine::Run::Cursor& start);
  void take_back(std::int64_t tick);
  void collect_findings();
  void show_progress(const engine::Moment& moment) const;

  void on_print(std::string_view line) override;
  void on_guess(std::string_view question) override;
  void on_range_check(const engine::Tensor& values, const engine::Range& range) override;

  const DiagnosisOptions& options_;
  Report& report_;
  OnFindings on_findings_;
  engine::Run run_;
  EngineHost host_;
  std::optional<NanMonitor> nan_monitor_;
  std::optional<CurveRecorder> curves_;
  std::unique_ptr<TickObserver> label_scan_;
  std::vector<TickObserver*> observers_;
  std::set<const Location*> undecided_;
  std::map<const Location*, std::int64_t> cut_short_;  ///< How many ticks ended at each place.
  const Location* last_cut_ = nullptr;
};

}  // namespace culprit::probes
