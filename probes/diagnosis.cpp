#include "probes/diagnosis.h"

#include <chrono>

#include "base/input_error.h"
#include "base/interrupt.h"
#include "probes/hosts/engine/gpu/probed_backend.h"
#include "probes/hosts/engine/session.h"
#include "probes/repair/repair.h"

namespace culprit::probes {
namespace {

Json describe_environment(const kernels::Backend& backend, std::uint64_t seed) {
  const kernels::BackendInfo info = backend.info();
  Json libraries = Json::object();
  for (const auto& [name, release] : info.libraries) libraries[name] = release;
  return {{"version", version()},
          {"device", info.device},
          {"device_name", info.name},
          {"libraries", libraries},
          {"seed", seed}};
}

ProbeStatus status_of(std::string_view rule, const DiagnosisOptions& options, const Debugger& debugger) {
  if (std::ranges::count(debugger.checked(), rule) > 0) return {};
  if (options.probes && !options.probes->contains(std::string(rule))) return {false, "left out by --probes"};
  return {false, "it needs real floats, so only `culprit run` has it"};
}

ProbeStatus cupti_status(const kernels::Backend& backend) {
  const auto* probed = dynamic_cast<const ProbedBackend*>(&backend);
  return probed != nullptr ? probed->cupti_status() : ProbeStatus{false, "the run is on the CPU"};
}

}  // namespace

Failure failure_of(const InputError& error, const engine::Config& config) {
  const bool has_place = error.where && (error.where->line > 0 || config.document);
  return {error.what(), error.help, has_place ? site_in(config, *error.where) : Site()};
}

Report diagnose(const engine::Config& config, kernels::Backend& backend, const DiagnosisOptions& options) {
  const auto started = std::chrono::steady_clock::now();
  Report report = unstarted_report(config.file.string(), Status::Clean);
  report.environment.update(describe_environment(backend, options.seed.value_or(config.seed)));
  const engine::Scoped interruptible(interrupt_flag, options.interrupt);
  const Diagnose rerun = [&](const engine::Config& other, const DiagnosisOptions& its_options) {
    return diagnose(other, backend, its_options);
  };
  std::unique_ptr<TemporaryRepro> repro;
  try {
    if (!options.repro_folder.empty()) require_repro_folder(options.repro_folder);
    Session session(config, backend, options, report, [&](engine::Run& run, std::span<Finding> findings) {
      propose_fixes(run, options, findings);
    });
    for (const std::string_view rule : probe_names())
      report.probes[std::string(rule)] = status_of(rule, options, session.host().debugger);
    session.run_to_end();
    if (!options.repro_folder.empty()) save_repro(session.host().replayer, rerun, options, report);
    if (options.verify_fixes && !options.shapes_only && is_worth_a_repro(report))
      repro = make_temporary_repro(session.host().replayer, rerun, options, report);
  } catch (const TrapError& trap) {
    Sites sites(config);
    const auto in_config = [&](const engine::ConfigSite& site) { return sites.describe(sites(site)); };
    report.findings.insert(report.findings.begin(), describe(trap.to_incident(in_config)));
  } catch (const Interrupted&) {
    report.status = Status::Interrupted;
  } catch (const InputError& error) {
    report.status = Status::Error;
    report.failure = failure_of(error, config);
  }
  report.probes["cupti"] = cupti_status(backend);
  refresh_status(report);
  if (options.verify_fixes && report.status == Status::Findings)
    verify_fixes(config, rerun, options, report, repro.get());
  // Reruns end quietly when they are interrupted, and leave fixes unproved or a repro unsaved.
  if (is_interrupted() && report.status == Status::Findings) report.status = Status::Interrupted;
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
  return report;
}

}  // namespace culprit::probes
