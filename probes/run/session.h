#pragma once

#include "probes/diagnosis.h"
#include "probes/run/curves.h"
#include "probes/run/non_finite_probe.h"

namespace culprit::probes {

/// One run with its probes, from the first tick to the findings.
class Session : private engine::Observer {
 public:
  /// Throws InputError.
  Session(const engine::Config& config, kernels::Backend& backend, const DiagnosisOptions& options,
          Report& report);

  /// Fills in the report's steps, curves and findings, also when it throws InputError.
  void run_to_end();

  Replayer& replayer() { return *replayer_; }

 private:
  void attach_probes();
  void run_ticks();
  /// Returns whether the run can go on.
  bool run_tick();
  void explain(const engine::ModelError& error);
  void show_progress(const engine::Moment& moment) const;

  void on_print(std::string_view line) override;
  void on_guess(std::string_view question) override;
  void on_range_check(const engine::Tensor& values, const engine::Range& range) override;

  const DiagnosisOptions& options_;
  Report& report_;
  engine::Run run_;
  Ledger ledger_;
  Masks masks_;
  std::optional<Replayer> replayer_;
  std::vector<std::unique_ptr<Probe>> probes_;
  CurveRecorder* curves_ = nullptr;
  NonFiniteProbe* non_finite_ = nullptr;
  std::set<const Location*> undecided_;
};

}  // namespace culprit::probes
