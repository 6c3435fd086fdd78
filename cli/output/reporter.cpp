#include "cli/output/reporter.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>

#include "base/input_error.h"
#include "cli/console/log.h"
#include "cli/output/output_file.h"
#include "cli/report/formats.h"
#include "cli/report/repository.h"
#include "cli/report/saved.h"
#include "probes/report/masking.h"
#include "probes/watch/verdict.h"

namespace culprit::cli {
namespace {

namespace fs = std::filesystem;
using probes::Status;

struct Output {
  std::string_view flag;
  std::string path;
  OutputKind kind;
  std::function<std::string(Reports)> render;
};

Severity least_failing(const ReportOptions& options) {
  return options.fail_on == "warning" ? Severity::Warning : Severity::Error;
}

std::vector<Output> outputs_of(const ReportOptions& options) {
  std::vector<Output> outputs{
      {"--json", options.json, kJsonReport, render_json},
      {"--sarif", options.sarif, kSarifReport, render_sarif},
      {"--junit", options.junit, kJunitReport,
       [&](Reports reports) { return render_junit(reports, least_failing(options)); }},
      {"--html", options.html, kHtmlReport, render_html},
      {"--trace", options.trace, kTrace, [&](Reports /*reports*/) { return options.render_trace(); }},
  };
  std::erase_if(outputs, [](const Output& output) { return output.path.empty(); });
  return outputs;
}

bool same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return resolved_path(a) == resolved_path(b) || fs::equivalent(a, b, ignored);
}

void check_outputs(const ReportOptions& options, std::span<const std::string> inputs) {
  const std::vector<Output> outputs = outputs_of(options);
  for (const Output& output : outputs) {
    const auto collides = [&](const std::string& path) { return same_file(output.path, path); };
    const Output& first = *std::ranges::find_if(outputs, collides, &Output::path);
    if (&first != &output && output.path != "/dev/null") {
      throw InputError(fmt::format("{} and {} both write to {}", first.flag, output.flag, output.path));
    }
    if (output.path == "-") continue;
    // Writing the JSON over its baseline is how a baseline is renewed.
    const bool spoils_baseline = output.flag != "--json" && collides(options.known.baseline);
    if (std::ranges::any_of(inputs, collides) || spoils_baseline) {
      throw InputError(fmt::format("{} would overwrite {}, which is an input", output.flag, output.path),
                       fmt::format("give {} the path of the report to write", output.flag));
    }
    check_output(output.path, output.kind);
  }
}

bool under_github_actions() { return environment_variable("GITHUB_ACTIONS") == "true"; }

void append_step_summary(Reports reports) {
  const std::string file(environment_variable("GITHUB_STEP_SUMMARY"));
  if (!file.empty() && !(std::ofstream(file, std::ios::app) << render_step_summary(reports) << std::flush)) {
    log_warning("cannot add to the step summary in " + file);
  }
}

}  // namespace

std::vector<Option> ReportOptions::options() {
  std::vector<Option> options{
      {"--json PATH", &json, "Write the report as JSON (- is standard output)"},
      {"--sarif PATH", &sarif, "Write it as SARIF, for code scanning"},
      {"--junit PATH", &junit, "Write it as JUnit XML, a case for each config"},
      {"--html PATH", &html, "Write it as one self-contained page"},
      {"--loss-tolerance X", &loss_tolerance,
       "Fail if a loss is off the baseline's by more than this fraction"},
      {"--fail-on LEVEL",
       &fail_on,
       "What gives exit status 1 (default: error)",
       {"error", "warning", "never"}},
  };
  std::ranges::copy(known.options(), std::back_inserter(options));
  for (Option& option : options) option.group = "Report";
  return options;
}

bool ReportOptions::takes_stdout() const {
  return std::ranges::any_of(outputs_of(*this), [](const Output& output) {
    return output.path == "-" || output.path == "/dev/stdout";
  });
}

bool ReportOptions::is_failed_by(const Report& report) const {
  return fail_on != "never" && has_any(report, least_failing(*this));
}

Reporter::Reporter(ReportOptions options, std::span<const std::string> inputs)
    : options_(std::move(options)) {
  text_stream_ = options_.keep_off_stdout || options_.takes_stdout() ? Stream::Err : Stream::Out;
  check_outputs(options_, inputs);
  try {
    if (options_.loss_tolerance && options_.known.baseline.empty()) {
      throw InputError("--loss-tolerance needs a --baseline to compare with");
    }
    known_ = KnownFindings(options_.known);
    known_.expect_subjects(inputs.size());
  } catch (const InputError& error) {
    // An earlier run's files must not be taken for this one's.
    reports_ = {probes::unstarted_report(inputs.empty() ? "" : inputs.front(), Status::Error,
                                         probes::Failure{error.what(), error.help})};
    probes::mask_secrets_in(reports_.front());
    spare_baseline();
    write_files();
    throw;
  }
}

bool Reporter::show_now(const Finding& finding) {
  if (known_.is_ignored(finding)) return false;
  Finding masked = finding;
  probes::mask_secrets_in(masked);
  print(render_text(masked, style_for(text_stream_)));
  shown_.insert(finding.fingerprint);
  if (!is_known_now_) is_known_now_ = known_.test_for("");
  return !is_known_now_(finding);
}

void Reporter::add(Report report) {
  known_.apply(report, options_.loss_tolerance);
  if (options_.fail_on == "never" || !has_any(report, Severity::Error))
    probes::watch::fail_if_unchecked(report);
  probes::mask_secrets_in(report);

  const bool needs_room = !reports_.empty() && (report.failure || has_any(report, Severity::Note));
  print((needs_room ? "\n" : "") + render_text(report, style_for(text_stream_), std::exchange(shown_, {})));
  reports_.push_back(std::move(report));
}

void Reporter::print(const std::string& text) {
  if (text_lost_) return;
  try {
    write(text_stream_, text);
  } catch (const InputError& error) {
    log_error(error.what());
    text_lost_ = true;
  }
}

void Reporter::spare_baseline() {
  if (options_.json.empty() || !same_file(options_.json, options_.known.baseline)) return;
  log_warning(fmt::format("{} was not renewed, since the run was not diagnosed to its end", options_.json));
  options_.json.clear();
}

bool Reporter::write_files() const {
  bool written = true;
  for (const Output& output : outputs_of(options_)) {
    try {
      write_output(output.path, output.kind, output.render(reports_));
    } catch (const InputError& error) {
      log_error(error.what(), error.help);
      written = false;
    }
  }
  return written;
}

int Reporter::report(std::vector<Report> reports) {
  known_.expect_subjects(reports.size());
  for (Report& each : reports) add(std::move(each));
  return finish();
}

int Reporter::finish() {
  if (reports_.size() > 1) print("\nculprit: " + verdict_of(reports_) + '\n');
  if (under_github_actions()) {
    print(render_annotations(reports_));
    append_step_summary(reports_);
  }
  const int status = exit_status();
  if (status == kExitCouldNotDiagnose) spare_baseline();
  return write_files() && !text_lost_ ? status : kExitCouldNotDiagnose;
}

int Reporter::exit_status() const {
  if (!probes::is_complete(probes::overall_status(reports_))) return kExitCouldNotDiagnose;
  const auto fails = [&](const Report& report) { return options_.is_failed_by(report); };
  if (std::ranges::any_of(reports_, fails)) return kExitFindings;
  if (std::ranges::none_of(reports_, probes::watch::program_failed)) return kExitClean;
  log_error("no finding counts as a failure, but the watched program itself failed");
  return kExitCouldNotDiagnose;
}

TextStyle style_for(Stream stream) {
  const int width = terminal_width(stream);
  return {.color = wants_color(stream), .width = width > 0 ? std::max(width, 60) : TextStyle().width};
}

}  // namespace culprit::cli
