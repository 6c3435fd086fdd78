#include <algorithm>

#include "base/input_error.h"
#include "engine/config/edit.h"
#include "engine/run/run.h"
#include "probes/repair/editor.h"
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
  std::vector<Fix> patches, advice;
  for (const Remedy& remedy : finding.remedies) {
    for (const change::Any& change : remedy.changes) {
      std::visit([&](const auto& each) { repair::apply(editor, each); }, change);
    }
    const std::size_t before = patches.size();
    for (const auto& [description, edit] : editor.take_proposals()) {
      Json patch = edit.patch();
      const bool is_new = std::ranges::count(patches, patch, &Fix::patch) == 0;
      if (!patch.empty() && is_new && leaves_a_config(run.config(), patch))
        patches.push_back({description, std::move(patch)});
    }
    if (patches.size() == before && !remedy.advice.empty()) advice.push_back({remedy.advice});
  }
  finding.fixes = std::move(patches);
  finding.fixes.insert(finding.fixes.end(), advice.begin(), advice.end());
}

}  // namespace

void propose_fixes(engine::Run& run, const DiagnosisOptions& options, std::span<Finding> findings) {
  // A patch costs a pass over the config, so of very many findings only the first new ones get theirs.
  constexpr std::size_t kMostPatched = 20;
  const repair::Source source(run.config());
  std::size_t patched = 0;
  for (Finding& finding : findings) {
    if (findings.size() > kMostPatched && options.is_known && options.is_known(finding)) continue;
    if (++patched > kMostPatched) return;
    propose_for(run, source, finding);
  }
}

}  // namespace culprit::probes
