#include "cli/run/device.h"

#include "base/input_error.h"
#include "cli/console/log.h"
#include "cli/run/gpu_trust.h"

namespace culprit::cli {
namespace {

/// Throws GpuUnavailable unless the GPU has passed its self-test, now or before.
void require_trusted_gpu() {
  const kernels::GpuSurvey survey = kernels::cuda_module().survey();
  if (!survey.problem.empty()) throw kernels::GpuUnavailable(survey.problem);
  const GpuTrust trust(survey);
  if (trust.is_earned()) return;
  log_info("testing " + survey.devices.front().name + " before its first use");
  if (!run_self_test()) {
    throw kernels::GpuUnavailable(survey.devices.front().name +
                                  " failed its self-test; see `culprit doctor`");
  }
}

}  // namespace

std::vector<Option> DeviceOptions::options() {
  return {
      {"--device NAME",
       &device,
       "Where to run (default: auto, a GPU that passes a self-test)",
       {"auto", "cpu", "cuda"}},
      {.name = "--threads N",
       .target = &threads,
       .help = "CPU threads (default: all cores)",
       .least = 1,
       .most = 1024},
      {"--sync WHEN",
       &sync,
       "Wait for the GPU after launches that can assert (default), or all",
       {"asserts", "all"}},
      {"--tf32", &tf32, "Let the GPU multiply float32 at reduced precision"},
  };
}

std::unique_ptr<probes::ProbedBackend> open_device(const DeviceOptions& options, bool with_cupti,
                                                   probes::Timeline* timeline) {
  const auto open_cpu = [&](const std::string& why) {
    return probes::open_probed_cpu(static_cast<int>(options.threads.value_or(0)),
                                   "the run is on the CPU" + why, timeline);
  };
  if (options.device == "cpu") return open_cpu("");
  const bool insist = options.device == "cuda";
  // Most machines without a driver have no GPU either, so only the report mentions it.
  if (!insist && !kernels::has_cuda_driver()) return open_cpu(": no NVIDIA driver is installed");

  try {
    if (!insist) require_trusted_gpu();
    const auto sync = options.sync == "all" ? probes::cupti::Sync::All : probes::cupti::Sync::Asserts;
    return probes::open_probed_gpu({.cupti = with_cupti, .sync = sync, .tf32 = options.tf32}, timeline);
  } catch (const kernels::GpuUnavailable& error) {
    const std::string reason = error.what();
    if (insist) {
      throw InputError("no usable GPU: " + reason, "see `culprit doctor`, or use --device cpu");
    }
    log_warning("running on the CPU: " + reason);
    return open_cpu(": " + reason);
  }
}

void report_fallbacks(kernels::Backend& backend, probes::Report& report) {
  for (const kernels::Fallback& fallback : backend.take_fallbacks()) {
    log_warning(probes::describe(fallback));
    report.environment["fallbacks"].push_back(
        {{"work", fallback.work}, {"input", fallback.input}, {"reason", fallback.reason}});
  }
}

}  // namespace culprit::cli
