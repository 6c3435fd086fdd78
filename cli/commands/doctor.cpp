#include <fmt/core.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/console/console.h"
#include "cli/console/log.h"
#include "cli/report/printable.h"
#include "cli/run/gpu_trust.h"
#include "kernels/bytes.h"
#include "probes/hosts/cuda/subscription.h"
#include "probes/hosts/engine/gpu/probed_backend.h"
#include "probes/hosts/engine/gpu/self_test.h"
#include "probes/report/version.h"
#include "probes/watch/python_check.h"

namespace culprit::cli {
namespace {

/// The driver may first have to compile our kernels for a GPU that is newer than they are.
constexpr unsigned kQuickTestSeconds = 180;
constexpr std::size_t kFailuresShown = 5;

void heading(std::string_view text) { write(Stream::Out, fmt::format("\n{}\n", printable(text))); }

void row(std::string_view name, std::string_view value) {
  write(Stream::Out, fmt::format("  {:<26}{}\n", printable(name), printable(value)));
}

void show_cpu(const kernels::Backend& cpu) {
  const kernels::BackendInfo info = cpu.info();
  heading("CPU");
  row("device", info.name);
  for (const auto& [name, version] : info.libraries) row(name, version);
}

/// Throws GpuUnavailable once it has shown what there is.
kernels::GpuSurvey show_gpus() {
  heading("GPU");
  kernels::GpuSurvey survey = kernels::cuda_module().survey();
  for (const auto& [name, version] : survey.libraries) row(name, version);
  try {
    row("CUPTI", fmt::format("interface {}", probes::cupti::library_version()));
  } catch (const probes::cupti::Unavailable& error) {
    row("CUPTI", error.what());
  }
  for (std::size_t i = 0; i < survey.devices.size(); ++i) {
    const auto& [name, capability, memory] = survey.devices[i];
    row(fmt::format("device {}", i), fmt::format("{}, compute capability {:.1f}, {}", name, capability / 10.,
                                                 kernels::format_bytes(memory)));
  }
  if (!survey.problem.empty()) throw kernels::GpuUnavailable(survey.problem);
  return survey;
}

bool show_comparison(const probes::KernelFamily& family, kernels::Backend& gpu, kernels::Backend& cpu) {
  const std::vector<std::string> failures = probes::compare_backends(family, gpu, cpu);
  const std::size_t count = family.examples.size();
  row(family.name, failures.empty() ? fmt::format("ok, {} of {}", count, count)
                                    : fmt::format("FAILED {} of {}", failures.size(), count));
  for (std::size_t i = 0; i < std::min(failures.size(), kFailuresShown); ++i) row("", failures[i]);
  return failures.empty();
}

bool show_check(std::string_view name, const std::optional<std::string>& failure) {
  row(name, failure ? "FAILED: " + *failure : "ok");
  return !failure;
}

/// Also compiles the interpreter's adapter.
bool show_python(const std::string& python) {
  heading("Python");
  row("interpreter", python);
  const probes::watch::PythonCheck check = probes::watch::check_python(python, log_info);
  for (const auto& [name, value] : check.facts) row(name, value);
  if (check.problem.empty()) {
    heading("It can be watched, and needs no compiler from now on.");
  } else {
    heading("It cannot be watched: " + check.problem);
  }
  return check.problem.empty();
}

class Doctor : public Command {
  Usage usage() override {
    return {"doctor",
            "Test this machine's GPU, or prepare a Python for `culprit watch`",
            {"culprit doctor", "CUDA_VISIBLE_DEVICES=1 culprit doctor --quick",
             "culprit doctor --python .venv/bin/python"},
            {{"--python PATH", &python_,
              "Compile this interpreter's adapter, and exit with 2 if it cannot be watched"},
             {"--quick", &quick_, "Only the self-test of --device auto, and not every op"},
             {"--require-gpu", &require_gpu_, "Exit with 2 if there is no usable GPU"}}};
  }

  int run() override {
    write(Stream::Out, fmt::format("culprit {}\n", probes::version()));
    if (python_.empty()) return check_machine();
    if (!show_python(python_)) return kExitCouldNotDiagnose;
    return quick_ || require_gpu_ ? check_machine() : kExitClean;
  }

  int check_machine() const {
    if (quick_) alarm(kQuickTestSeconds);
    const std::unique_ptr<kernels::Backend> cpu = kernels::make_cpu_backend();
    show_cpu(*cpu);
    try {
      const GpuTrust trust(show_gpus());
      const bool passed = test_gpu(*cpu);
      trust.record(passed);
      heading(passed ? "--device auto will use device 0." : "--device auto will use the CPU.");
      return passed ? kExitClean : kExitFindings;
    } catch (const kernels::GpuUnavailable& error) {
      row("not usable", error.what());
      heading("--device auto will use the CPU.");
      return require_gpu_ ? kExitCouldNotDiagnose : kExitClean;
    }
  }

  bool test_gpu(kernels::Backend& cpu) const {
    const std::unique_ptr<probes::ProbedBackend> gpu = probes::open_probed_gpu({}, nullptr);
    const probes::ProbeStatus cupti = gpu->cupti_status();
    row("launch probe", cupti.ran ? "attached" : cupti.reason);

    heading("Device 0 against the CPU");
    std::vector<probes::KernelFamily> families = probes::core_families();
    if (!quick_) families.push_back(probes::all_ops_family());
    bool passed = true;
    for (const probes::KernelFamily& family : families) {
      passed &= show_comparison(family, *gpu, cpu);
      if (gpu->has_trapped()) return false;
    }
    passed &= show_check("3x3 convolution in cuDNN", probes::check_library_convolution(*gpu));
    return show_check("range and NaN checks", probes::check_flags(*gpu)) && passed;
  }

  std::string python_;
  bool quick_ = false;
  bool require_gpu_ = false;
};

}  // namespace

std::unique_ptr<Command> make_doctor_command() { return std::make_unique<Doctor>(); }

}  // namespace culprit::cli
