#include <fmt/core.h>

#include "base/write_file.h"
#include "cli/console/log.h"
#include "cli/fix/fix.h"
#include "cli/report/printable.h"
#include "cli/report/text_diff.h"
#include "cli/run/device.h"
#include "cli/run/run_configs.h"
#include "engine/config/edit.h"
#include "probes/report/masking.h"

namespace culprit::cli {
namespace {

/// The first verified fix of the gravest finding that has one.
const probes::Fix* best_fix(const Report& report) {
  for (const Finding& finding : report.findings) {
    if (finding.in_baseline == true) continue;
    for (const probes::Fix& fix : finding.fixes) {
      if (fix.verified && !fix.edits.empty()) return &fix;
    }
  }
  return nullptr;
}

int status_left(const Report& report) {
  if (!probes::is_complete(report.status)) return kExitCouldNotDiagnose;
  return has_any(report, Severity::Error) ? kExitFindings : kExitClean;
}

class FixConfig : public Command {
  Usage usage() override {
    return Usage{"fix",
                 "Show the best edit of a config that a rerun bears out, as a diff",
                 {"culprit fix model.json", "culprit fix model.json --write"},
                 {{"CONFIG", &file_, "The config to mend"}, {"--write", &write_, "Also change the file"}}}
        .add(options_.options())
        .add(known_options_.options())
        .add(device_.options());
  }

  int run() override {
    known_ = KnownFindings(known_options_);
    options_.is_known = known_.test_for(file_);
    return with_config(file_, [&](const engine::Config& config) {
      return mend(config, *open_device(device_, options_.wants_cupti()));
    });
  }

  // Standard output holds the diff alone, so that it can be piped to `patch`.
  int mend(const engine::Config& config, kernels::Backend& backend) {
    const Report report = diagnose_and_show(config, backend);
    if (report.status != probes::Status::Findings) return status_left(report);

    const probes::Fix* fix = best_fix(report);
    if (fix == nullptr) {
      log_info("no edit of the config was shown to cure this, so none is offered; see the help above");
      return status_left(report);
    }
    log_info("the best verified fix: " + fix->description);
    show_diff(Stream::Out,
              [&](int context) { return unified_diff(printable(file_), config.text, fix->edits, context); });
    if (!write_) {
      log_info("nothing was changed; add --write to apply it");
      return status_left(report);
    }
    save(config, *fix);

    // The fix was verified only some way past its fault, and another may come later.
    options_.verify_fixes = false;
    const Report after = diagnose_and_show(engine::load_config(file_), backend);
    if (has_any(after, Severity::Warning)) log_info("that mended one finding; run this again for the next");
    return status_left(after);
  }

  Report diagnose_and_show(const engine::Config& config, kernels::Backend& backend) const {
    Report report = run_config(config, backend, options_);
    known_.apply(report);
    Report masked = report;
    probes::mask_secrets_in(masked);
    write(Stream::Err, render_text(masked, style_for(Stream::Err)));
    return report;
  }

  void save(const engine::Config& config, const probes::Fix& fix) const {
    require_unchanged(file_, config.text);
    write_file(file_, engine::apply_patch_to_text(config, fix.patch));
    log_info(fmt::format("wrote {}, which now runs once more", file_));
  }

  std::string file_;
  bool write_ = false;
  RunFlags options_{.verify_fixes = true, .stop_at_first_cure = true};
  KnownOptions known_options_;
  KnownFindings known_;
  DeviceOptions device_;
};

}  // namespace

std::unique_ptr<Command> make_fix_config_command() { return std::make_unique<FixConfig>(); }

}  // namespace culprit::cli
