#include <algorithm>

#include "base/input_error.h"
#include "engine/config/edit.h"
#include "engine/run/run.h"
#include "probes/fixes/fault.h"
#include "probes/fixes/fixes.h"

namespace culprit::probes {
namespace {

struct Rule {
  std::string_view name;
  void (*propose)(fixes::Fault&);
};

constexpr Rule kRules[] = {
    {"device-assert", fixes::fix_device_assert},
    {"inplace-conflict", fixes::fix_inplace_conflict},
    {"eval-rnn-backward", fixes::fix_eval_rnn_backward},
    {"non-finite", fixes::fix_non_finite},
    {"graph-reuse", fixes::fix_graph_reuse},
    {"no-grad-path", fixes::fix_no_grad_path},
    {"leaf-inplace", fixes::fix_leaf_inplace},
    {"invalid-op", fixes::fix_invalid_op},
    {"missing-zero-grad", fixes::fix_missing_zero_grad},
    {"eval-in-train-mode", fixes::fix_eval_in_train_mode},
    {"broadcast-loss", fixes::fix_broadcast_loss},
    {"double-softmax", fixes::fix_double_softmax},
    {"untrained-parameter", fixes::fix_untrained_parameter},
};

/// Some layouts cannot take some edits, such as a loop moved behind a semicolon.
bool leaves_a_config(const engine::Config& config, const Json& patch) {
  try {
    engine::parse_config(engine::apply_patch_to_text(config, patch), config.file);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

void propose_fixes(engine::Run& run, Finding& finding) {
  const Rule* rule = std::ranges::find(kRules, finding.rule, &Rule::name);
  if (rule == std::end(kRules)) return;
  const fixes::Source source(run.config());
  fixes::Fault fault({finding.cause, finding.symptom, Fact(finding.evidence)}, finding.chain, source, run);
  rule->propose(fault);

  std::vector<Fix> patches;
  for (const auto& [description, repeats, edit] : fault.proposals()) {
    Json patch = edit.patch();
    const bool is_new = std::ranges::count(patches, patch, &Fix::patch) == 0;
    if (patch.empty() || !is_new || !leaves_a_config(run.config(), patch)) continue;
    patches.push_back({description, std::move(patch)});
    std::erase_if(finding.fixes, [&, &words = repeats](const Fix& advice) {
      return !words.empty() && advice.description.find(words) != std::string::npos;
    });
  }
  finding.fixes.insert(finding.fixes.begin(), patches.begin(), patches.end());
}

}  // namespace culprit::probes
