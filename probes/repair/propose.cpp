#include "base/input_error.h"
#include "engine/config/edit.h"
#include "engine/run/run.h"
#include "probes/repair/editor.h"
#include "probes/repair/fix_list.h"
#include "probes/repair/repair.h"
#include "probes/report/text_edits.h"

namespace culprit::probes {
namespace {

/// Some layouts cannot take some edits, such as a loop moved behind a semicolon.
std::optional<Fix> fix_of(const engine::Config& config, const repair::Proposal& proposal) {
  Fix fix{proposal.description, proposal.edit.patch()};
  if (fix.patch.empty()) return std::nullopt;
  try {
    const std::string text = engine::apply_patch_to_text(config, fix.patch);
    engine::parse_config(text, config.file);
    fix.edits = edits_between(config.text, text);
    return fix;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void propose_for(engine::Run& run, const repair::Source& source, Finding& finding) {
  repair::Editor editor(finding, source, run);
  finding.fixes = list_fixes(finding.remedies, [&](std::size_t remedy) {
    for (const change::Any& change : finding.remedies[remedy].changes) {
      std::visit([&](const auto& each) { repair::apply(editor, each); }, change);
    }
    std::vector<Fix> patches;
    for (const repair::Proposal& proposal : editor.take_proposals()) {
      if (std::optional<Fix> fix = fix_of(run.config(), proposal)) patches.push_back(std::move(*fix));
    }
    return patches;
  });
}

}  // namespace

void propose_fixes(engine::Run& run, const DiagnosisOptions& options, std::span<Finding> findings) {
  const repair::Source source(run.config());
  std::size_t patched = 0;
  for (Finding& finding : findings) {
    if (findings.size() > kMostEdited && options.is_known && options.is_known(finding)) continue;
    if (++patched > kMostEdited) return;
    propose_for(run, source, finding);
  }
}

}  // namespace culprit::probes
