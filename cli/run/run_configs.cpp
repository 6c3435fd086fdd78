#include "cli/run/run_configs.h"

#include <fmt/core.h>

#include <sstream>

#include "base/input_error.h"
#include "base/mapped_file.h"
#include "cli/console/progress.h"
#include "cli/console/signals.h"
#include "cli/report/printable.h"
#include "cli/run/device.h"
#include "probes/report/masking.h"

namespace culprit::cli {
namespace {

namespace fs = std::filesystem;
using probes::Status;

/// Loads the config and calls `action` with it. Gives what went wrong, if anything did.
std::optional<probes::Failure> attempt(const std::string& file,
                                       const std::function<void(const engine::Config&)>& action) {
  engine::Config config{.file = file};
  try {
    config = engine::load_config(file);
    action(config);
    return std::nullopt;
  } catch (const InputError& error) {
    if (error.where && !config.document) config.text = map_file(file).view;
    return probes::failure_of(error, config);
  } catch (const std::bad_alloc&) {
    return {{"out of memory", "use a smaller batch, or `culprit check`, which holds no activations"}};
  } catch (const std::exception& error) {
    return {
        {fmt::format("internal error: {}", error.what()), "this is a fault in culprit, not in the config"}};
  }
}

std::optional<std::set<std::string>> chosen_probes(const std::string& list) {
  if (list == "all") return std::nullopt;
  std::set<std::string> names;
  if (list == "none") return names;
  std::istringstream items(list);
  for (std::string name; std::getline(items >> std::ws, name, ',');) {
    if (name != "cupti") require_rule(name);
    names.insert(name);
  }
  return names;
}

std::vector<probes::Ignore> ignores_of(const engine::Config& config) {
  std::vector<probes::Ignore> ignores;
  for (const auto& [rule, pointer, fingerprint, reason] : config.ignore) {
    try {
      if (!rule.empty()) require_rule(rule);
    } catch (InputError& error) {
      error.where = engine::locate(config, fmt::format("/ignore/{}/rule", ignores.size()));
      throw;
    }
    ignores.push_back({rule, pointer, fingerprint, reason});
  }
  return ignores;
}

/// Each site holds its whole line, so the report on a config of one line would grow with its square.
void limit_long_lines(Report& report) {
  constexpr std::size_t kLongLine = 1000, kMostQuoted = 50;
  std::size_t quoted = 0;
  const auto limit = [&](probes::Site& site) {
    if (site.source.size() > kLongLine && ++quoted > kMostQuoted) site.source = std::string();
  };
  for (auto* findings : {&report.findings, &report.ignored}) {
    for (Finding& finding : *findings) {
      limit(finding.cause);
      limit(finding.symptom);
      std::ranges::for_each(finding.chain, limit);
      std::ranges::for_each(finding.related, limit);
    }
  }
  std::ranges::for_each(report.undecided, limit, &probes::Undecided::site);
}

Report run_file(const std::string& file, const OpenBackend& backend, const RunFlags& options) {
  if (catch_interrupts()) return probes::unstarted_report(file, Status::Interrupted);
  Report report;
  const auto failure =
      attempt(file, [&](const engine::Config& config) { report = run_config(config, backend(), options); });
  return failure ? probes::unstarted_report(file, Status::Error, failure) : std::move(report);
}

/// The command line with one config in place of all. With all, n reports would hold n * n paths.
class CommandForOne {
 public:
  CommandForOne(const std::vector<std::string>& invocation, std::span<const std::string> configs) {
    std::multiset<std::string_view> left(configs.begin(), configs.end());
    for (const std::string& word : invocation) {
      if (left.extract(word)) {
        place_ = std::ssize(words_);
      } else {
        words_.push_back(word);
      }
    }
  }

  std::vector<std::string> with(const std::string& config) const {
    std::vector<std::string> command = words_;
    command.insert(command.begin() + place_, config);
    return command;
  }

 private:
  std::vector<std::string> words_;
  std::ptrdiff_t place_ = 0;
};

}  // namespace

std::vector<Option> RunFlags::options() {
  return {
      {"--probes LIST", &probes, "Rules to check, with commas between, or none (default: all)"},
      {.name = "--epochs N", .target = &epochs, .help = "In place of the config's epochs", .least = 1},
      {.name = "--steps N",
       .target = &steps,
       .help = "Stop after this many steps, over all phases",
       .least = 1},
      {"--seed N", &seed, "In place of the config's seed"},
  };
}

bool RunFlags::wants_cupti() const {
  const auto chosen = chosen_probes(probes);
  return !chosen || chosen->contains("cupti");
}

Report run_config(const engine::Config& config, kernels::Backend& backend, const RunFlags& options) {
  const std::vector<probes::Ignore> ignores = ignores_of(config);
  ProgressBar bar;
  const auto print = [&](std::string_view text) {
    bar.clear();
    for (const std::string_view line : lines_of(text)) write(Stream::Err, printable(line) + '\n');
  };
  const auto is_known = [&](const Finding& finding) {
    return probes::first_match(ignores, finding) != nullptr ||
           (options.is_known && options.is_known(finding));
  };
  Report report =
      probes::diagnose(config, backend,
                       {.shapes_only = options.shapes_only,
                        .probes = chosen_probes(options.probes),
                        .epochs = options.epochs,
                        .steps = options.steps,
                        .seed = options.seed,
                        .gradient_norms = options.gradient_norms,
                        .verify_fixes = options.verify_fixes,
                        .stop_at_first_cure = options.stop_at_first_cure,
                        .repro_folder = options.repro_folder,
                        .is_known = is_known,
                        .on_step = [&](const probes::Progress& progress) { bar.update(progress); },
                        .on_print = print,
                        .interrupt = &catch_interrupts()});
  if (options.steps) report.environment["step_limit"] = *options.steps;
  bar.clear();
  report_fallbacks(backend, report);
  probes::apply_ignores(ignores, report);
  limit_long_lines(report);
  return report;
}

int run_configs(std::span<const std::string> configs, const OpenBackend& backend, RunFlags options,
                const ReportOptions& report_options, const std::vector<std::string>& invocation) {
  Reporter reporter(report_options, configs);
  options.gradient_norms = !report_options.html.empty();
  const fs::path repros = options.repro_folder;
  const CommandForOne command(invocation, configs);
  std::set<fs::path> seen;
  for (const std::string& config : configs) {
    if (!seen.insert(fs::path(config).lexically_normal()).second) continue;
    if (!repros.empty() && configs.size() > 1) {
      options.repro_folder = repros / fmt::format("{}-{}", seen.size(), fs::path(config).stem().string());
    }
    options.is_known = reporter.known().test_for(config);
    Report report = run_file(config, backend, options);
    report.environment["command"] = command.with(config);
    reporter.add(std::move(report));
  }
  return reporter.finish();
}

int with_config(const std::string& file, const std::function<int(const engine::Config&)>& action) {
  int status = kExitCouldNotDiagnose;
  if (auto failure = attempt(file, [&](const engine::Config& config) { status = action(config); })) {
    probes::mask_secrets_in(*failure);
    write(Stream::Err, render_text(*failure, style_for(Stream::Err)));
  }
  return status;
}

}  // namespace culprit::cli
