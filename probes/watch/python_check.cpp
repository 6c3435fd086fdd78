#include "probes/watch/python_check.h"

#include <fmt/core.h>

#include <cstdlib>

#include "base/temporary_folder.h"
#include "base/write_file.h"
#include "probes/watch/cache_folder.h"
#include "probes/watch/supervisor.h"

namespace culprit::probes::watch {
namespace {

constexpr int kStatusIfTooOld = 90, kStatusWithoutTorch = 91, kStatusIfTorchFails = 92, kLineOfFault = 8;
constexpr std::string_view kFaultyProgram = R"(import sys
if sys.version_info < (3, 9): sys.exit({})
import importlib.util, traceback
if importlib.util.find_spec("torch") is None: sys.exit({})
try: import torch
except Exception: traceback.print_exc(); sys.exit({})
result = torch.ones(2, requires_grad=True).sigmoid()
result *= 2
try: result.sum().backward()
except RuntimeError: pass
)";

constexpr double kSecondsBeforeStall = 600;

std::string problem_in(const Report& report) {
  const int status = report.environment.value("exit_status", 0);
  if (status == kStatusIfTooOld) return "it is older than Python 3.9";
  if (status == kStatusWithoutTorch)
    return "it has no PyTorch. Install that, or name the interpreter that you train with";
  if (status == kStatusIfTorchFails) return "`import torch` fails, with the error above";
  if (report.status == Status::Interrupted) return "the check was interrupted";
  if (report.failure) return report.failure->message;
  if (report.environment.contains("unchecked")) return report.environment["unchecked"];
  if (report.findings.size() != 1 || report.findings.front().cause.line != kLineOfFault)
    return "the adapter missed a known fault, so it does not work with this Python and PyTorch";
  return {};
}

}  // namespace

PythonCheck check_python(const std::string& python, const std::function<void(const std::string&)>& on_info) {
  const std::optional<std::filesystem::path> cache = cache_folder();
  if (!cache) return {.problem = "there is no folder to keep its adapter in. Set CULPRIT_CACHE_DIR"};

  const TemporaryFolder scratch;
  const std::filesystem::path program = scratch.folder() / "known_fault.py";
  write_file(program, fmt::format(kFaultyProgram, kStatusIfTooOld, kStatusWithoutTorch, kStatusIfTorchFails));
  setenv("CULPRIT_WATCH_RETRY", "1", 1);
  const Report report = supervise({.command = {python, program},
                                   .hang_after = kSecondsBeforeStall,
                                   .find_edits = false,
                                   .on_finding = [](const Finding&) { return false; },
                                   .on_info = on_info,
                                   .on_warning = [](const std::string&) {}});

  PythonCheck check{.problem = problem_in(report)};
  const Json libraries = report.environment.value("libraries", Json::object());
  for (const auto& [name, version] : libraries.items()) check.facts.emplace_back(name, version);
  check.facts.emplace_back("adapters are kept in", *cache);
  if (cache != preferred_cache_folder())
    check.facts.emplace_back("",
                             "which is temporary: set CULPRIT_CACHE_DIR to a folder that can be written to");
  return check;
}

}  // namespace culprit::probes::watch
