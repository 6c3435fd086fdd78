#include "cli/import/comparison.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "probes/diagnosis.h"

namespace culprit::cli {
namespace {

/// The check prints one for each output, and both numbers are finite.
struct Difference {
  double largest, scale;

  double relative() const { return largest / std::max(scale, std::numeric_limits<double>::min()); }
};

std::string cause_of_stop(const probes::Report& report) {
  const probes::Site& site = report.failure ? report.failure->site : report.findings[0].symptom;
  return fmt::format("{} (at {})", report.failure ? report.failure->message : report.findings[0].message,
                     site.pointer);
}

}  // namespace

Comparison compare_with_pytorch(const std::filesystem::path& check, double tolerance) {
  std::vector<Difference> outputs;
  probes::DiagnosisOptions options;
  options.probes.emplace();
  options.on_print = [&](std::string_view line) {
    const std::string text(line);
    outputs.push_back({std::stod(text), std::stod(text.substr(text.find(' ')))});
  };
  const probes::Report report =
      probes::diagnose(engine::load_config(check), *kernels::make_cpu_backend(), options);
  if (report.status != probes::Status::Clean)
    return {false, "The imported model does not run: " + cause_of_stop(report)};
  if (outputs.empty()) return {true, "One forward gives outputs of PyTorch's shapes."};

  const Difference worst = std::ranges::max(outputs, {}, &Difference::relative);
  const bool agrees = worst.relative() <= tolerance;
  return {agrees,
          fmt::format(
              "One forward in eval mode {} PyTorch's: it differs by at most {:.2g}, on values up to {:.3g}.",
              agrees ? "matches" : "does not match", worst.largest, worst.scale)};
}

}  // namespace culprit::cli
