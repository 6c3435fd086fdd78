#include <algorithm>

#include "engine/config/edit.h"
#include "probes/repair/repair.h"
#include "probes/repair/verify.h"

namespace culprit::probes {

void verify_fixes(const engine::Config& config, const Rerun& rerun, const DiagnosisOptions& options,
                  Report& report) {
  DiagnosisOptions limited = options.for_rerun();
  limited.is_trial = true;
  if (std::ranges::count(report.findings, Severity::Error, &Finding::severity) > 0)
    limited.steps = steps_to_verify(report.findings, report.steps_completed, true);
  const Trials trials{
      .run =
          [&](const Fix& fix) {
            return rerun(engine::parse_config(engine::apply_patch_to_text(config, fix.patch), config.file),
                         limited);
          },
      .join =
          [](Fix first, const Fix& next) {
            first.patch.insert(first.patch.end(), next.patch.begin(), next.patch.end());
            return first;
          }};
  const Report unedited = report;
  for (Finding& finding : report.findings) verify(finding, unedited, trials);
}

}  // namespace culprit::probes
