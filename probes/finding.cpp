#include "probes/finding.h"

#include <algorithm>
#include <array>

#include "probes/fingerprint.h"
#include "probes/rules/rules.h"

namespace culprit::probes {
namespace {

struct Rule {
  std::string_view name;
  rules::Wording (*word)(const rules::Facts&);
};

constexpr std::array kRules{
    Rule{"device-assert", rules::device_assert},
    Rule{"inplace-conflict", rules::inplace_conflict},
    Rule{"eval-rnn-backward", rules::eval_rnn_backward},
    Rule{"non-finite", rules::non_finite},
    Rule{"graph-reuse", rules::graph_reuse},
    Rule{"no-grad-path", rules::no_grad_path},
    Rule{"leaf-inplace", rules::leaf_inplace},
    Rule{"invalid-op", rules::invalid_op},
    Rule{"missing-zero-grad", rules::missing_zero_grad},
    Rule{"eval-in-train-mode", rules::eval_in_train_mode},
    Rule{"broadcast-loss", rules::broadcast_loss},
    Rule{"double-softmax", rules::double_softmax},
    Rule{"untrained-parameter", rules::untrained_parameter},
    Rule{kLossRegression, rules::loss_regression},
};

rules::Wording wording_of(const Incident& incident) {
  const auto* rule = std::ranges::find(kRules, incident.rule, &Rule::name);
  // A folder of records may come from a newer culprit on another machine.
  if (rule == kRules.end()) return {.message = "a fault that this version of culprit cannot describe"};

  const Fact evidence(incident.evidence);
  rules::Wording wording = rule->word({incident.cause, incident.symptom, evidence});
  if (const auto ranks = evidence["ranks"].items(); ranks.size() > 1) {
    wording.note("seen on ranks " + rules::listing(ranks, 8));
  }
  wording.note(rules::phrase("a repro is saved in {}", evidence["repro"]));
  return wording;
}

void show_layer(Finding& finding) {
  const Fact layer = Fact(finding.evidence)["layer"];
  if (!layer["site"]["line"].number()) return;
  Site& site = finding.related.emplace_back(finding.evidence["layer"]["site"].get<Site>());
  site.label =
      rules::phrase("{} is made here, with {}={}", layer["module"], layer["argument"], layer["size"]);
}

void offer_label(Site& site, const std::string& label) {
  if (site.label.empty()) site.label = label;
}

}  // namespace

Finding describe(Incident incident) {
  rules::Wording wording = wording_of(incident);
  Finding finding{std::move(incident)};
  finding.severity = wording.severity;
  finding.message = std::move(wording.message);
  finding.notes = std::move(wording.notes);
  finding.fingerprint = fingerprint(finding.rule, finding.cause, wording.identity);
  for (std::string& advice : wording.advice) finding.fixes.push_back({.description = std::move(advice)});

  offer_label(finding.cause, wording.cause_label);
  offer_label(finding.symptom, wording.symptom_label);
  if (wording.shows_layer) show_layer(finding);
  for (Site& site : finding.chain) {
    offer_label(site,
                rules::first_of({wording.chain_label, rules::phrase("through {}", rules::actor(site, ""))}));
  }
  return finding;
}

std::span<const std::string_view> probe_names() {
  static constexpr auto kNames = [] {
    static_assert(kRules.back().name == kLossRegression);
    std::array<std::string_view, kRules.size() - 1> names;
    for (std::size_t i = 0; i < names.size(); ++i) names[i] = kRules[i].name;
    return names;
  }();
  return kNames;
}

}  // namespace culprit::probes
