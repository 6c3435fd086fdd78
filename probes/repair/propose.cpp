#include "base/input_error.h"
#include "engine/config/edit.h"
#include "engine/run/run.h"
#include "probes/repair/editor.h"
#include "probes/repair/fix_list.h"
#include "probes/repair/repair.h"

namespace culprit::probes {
namespace {

/// Some layouts cannot take some edits, such as a loop moved behind a semicolon.
bool leaves_a_config(const engine::Config& config, const Json& patch) {
  try {
    engine::parse_config(engine::apply_patch_to_text(config, patch), config.file);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

void propose_for(engine::Run& run, const repair::Source& source, Finding& finding) {
  repair::Editor editor(finding, source, run);
  finding.fixes = list_fixes(finding.remedies, [&](std::size_t remedy) {
    for (const change::Any& change : finding.remedies[remedy].changes) {
      std::visit([&](const auto& each) { repair::apply(editor, each); }, change);
    }
    std::vector<Fix> patches;
    for (const auto& [description, edit] : editor.take_proposals()) {
      Json patch = edit.patch();
      if (!patch.empty() && leaves_a_config(run.config(), patch))
        patches.push_back({description, std::move(patch)});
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
