#include <fmt/core.h>

#include "base/input_error.h"
#include "base/interrupt.h"
#include "base/write_file.h"
#include "cli/console/log.h"
#include "cli/console/progress.h"
#include "cli/console/signals.h"
#include "cli/fix/fix.h"
#include "cli/report/text_diff.h"
#include "cli/run/watch_flags.h"
#include "probes/rerun/script_verifier.h"

namespace culprit::cli {
namespace {

using probes::rerun::Isolation;
using probes::rerun::ScriptVerifier;

class FixScript : public Command {
  Usage usage() override {
    return Usage{
        "fix",
        "Show the best edit of a script that a rerun bears out, as a diff",
        {"culprit fix -- python train.py", "culprit fix --write -- torchrun --nproc-per-node 2 train.py"},
        {{"--write", &write_, "Also change the source"},
         {"--isolate WHAT",
          &isolate_,
          "Keep reruns from changing files and from the network (default: all)",
          {"all", "files", "none"}}}}
        .add(flags_.options());
  }

  int run() override {
    Reporter reporter(flags_.report, {});
    const Isolation isolation = available_isolation();
    probes::watch::WatchOptions watching = flags_.watch_options(reporter);
    ScriptVerifier verifier(watching, isolation, progress());
    watching.stop_if_stuck = watching.keep_off_stdout = true;
    bool was_interrupted = false;
    watching.on_record = [&](const probes::watch::Record& record) {
      verifier.note(record);
      was_interrupted |= record.fields.value("interrupted", false);
    };
    Report report = probes::watch::supervise(watching);

    const Finding* cured = was_interrupted ? nullptr : verify(verifier, report, reporter);
    const int status = reporter.report({report});
    if (cured != nullptr) return offer(*cured, report, reporter, status);
    if (was_interrupted || report.status == probes::Status::Interrupted) {
      log_info("nothing was changed");
    } else if (has_any(report, Severity::Warning)) {
      log_info("no edit was shown to cure this, so none is offered; see the help above");
    }
    return status;
  }

  /// It is tried before the first run, which may take hours.
  Isolation available_isolation() const {
    if (isolate_ == "none") return Isolation::None;
    const Isolation isolation = isolate_ == "all" ? Isolation::All : Isolation::Files;
    try {
      probes::rerun::require_isolation(isolation);
    } catch (const InputError& error) {
      throw InputError(
          fmt::format("reruns could replace your checkpoints and logs here: {}", error.what()),
          "`--isolate none` lets them write as the program does, so use it in a copy of your work");
    }
    return isolation;
  }

  ScriptVerifier::Progress progress() {
    return {.on_info =
                [this](const std::string& text) {
                  bar_.clear();
                  log_info(text);
                },
            .on_step =
                [this](std::int64_t step, std::int64_t steps) {
                  bar_.update({.phase = "rerun", .epochs = 1, .step = step, .steps = steps});
                }};
  }

  const Finding* verify(ScriptVerifier& verifier, Report& report, const Reporter& reporter) {
    interrupt_flag = &catch_interrupts();
    try {
      return verifier.verify_first(report, std::not_fn(reporter.known().test_for("")));
    } catch (const Interrupted&) {
      bar_.clear();
      report.status = probes::Status::Interrupted;
      return nullptr;
    }
  }

  int offer(const Finding& cured, const Report& report, const Reporter& reporter, int status) const {
    const probes::Fix& fix = cured.fixes.front();
    log_info("the best verified fix: " + fix.description);
    show_diff(flags_.report.takes_stdout() ? Stream::Err : Stream::Out,
              [&](int context) { return unified_diff(fix, context); });
    if (!write_ || is_interrupted()) {
      log_info(write_ ? "nothing was changed" : "nothing was changed; add --write to apply it");
      return status;
    }
    save(fix);
    const FindingTest is_known = reporter.known().test_for("");
    Report left = report;
    std::erase_if(left.findings, [&](const Finding& finding) {
      return finding.fingerprint == cured.fingerprint || is_known(finding);
    });
    if (has_any(left, Severity::Warning)) log_info("that mended one finding; run this again for the next");
    return flags_.report.is_failed_by(left) ? kExitFindings : kExitClean;
  }

  static void save(const probes::Fix& fix) {
    for (const auto& [file, text] : fix.files) {
      require_unchanged(file, text.before);
      require_writable(file);
    }
    for (const auto& [file, text] : fix.files) {
      write_file(file, text.after);
      log_info("wrote " + file);
    }
  }

  WatchFlags flags_;
  bool write_ = false;
  std::string isolate_ = "all";
  ProgressBar bar_;
};

}  // namespace

std::unique_ptr<Command> make_fix_script_command() { return std::make_unique<FixScript>(); }

}  // namespace culprit::cli
