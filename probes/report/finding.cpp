#include "probes/report/finding.h"

#include "probes/core/rule.h"
#include "probes/report/fingerprint.h"
#include "probes/report/library_advice.h"
#include "probes/rules/registry.h"

namespace culprit::probes {
namespace {

void offer_label(Site& site, const std::string& label) {
  if (site.label.empty()) site.label = label;
}

bool share_a_line(const Incident& one, const Incident& other) {
  const auto any_site = [](const Incident& incident, const auto& matches) {
    return matches(incident.cause) || matches(incident.symptom) ||
           std::ranges::any_of(incident.chain, matches);
  };
  return any_site(one, [&](const Site& site) {
    return site.line > 0 && any_site(other, [&](const Site& each) {
             return each.line == site.line && each.file == site.file;
           });
  });
}

}  // namespace

Finding describe(Incident incident) {
  const Rule* rule = find_rule(incident.rule);
  // A folder of records may come from a newer culprit on another machine.
  Wording wording = rule != nullptr
                        ? rule->explain(incident)
                        : Wording{.message = "a fault that this version of culprit cannot describe"};
  advise_for_library(incident, wording);
  const auto shared = read_evidence<SharedEvidence>(incident.evidence);
  if (shared.ranks.size() > 1) wording.note("seen on ranks " + listing(shared.ranks, 8));
  wording.note(shared.tests.size() > 1
                   ? fmt::format("seen in {} tests, first in {}", shared.tests.size(), shared.test)
                   : phrase("seen in the test {}", shared.test));
  wording.note(phrase("a repro is saved in {}", shared.repro));
  wording.note(phrase("to repeat the step without the program, run: python {}", shared.replay));

  Finding finding{std::move(incident)};
  if (rule != nullptr) finding.severity = rule->severity(finding);
  finding.message = std::move(wording.message);
  finding.notes = std::move(wording.notes);
  finding.related = std::move(wording.related);
  finding.remedies = std::move(wording.remedies);
  finding.fingerprint = fingerprint(finding.rule, finding.cause, wording.identity);
  for (const Remedy& remedy : finding.remedies) {
    if (!remedy.advice.empty()) finding.fixes.push_back({.description = remedy.advice});
  }
  offer_label(finding.cause, wording.cause_label);
  offer_label(finding.symptom, wording.symptom_label);
  for (Site& site : finding.chain) offer_label(site, phrase("through {}", actor(site, "")));
  return finding;
}

bool is_explained_by(const Finding& finding, const Finding& other) {
  const Rule* rule = find_rule(finding.rule);
  return rule != nullptr && other.rule != finding.rule && share_a_line(finding, other) &&
         rule->yields(finding, {other.rule, other.severity});
}

void drop_explained(std::vector<Finding>& findings) {
  std::vector<bool> is_explained;
  is_explained.reserve(findings.size());
  for (const Finding& finding : findings)
    is_explained.push_back(
        std::ranges::any_of(findings, std::bind_front(is_explained_by, std::cref(finding))));
  for (std::size_t i = findings.size(); i-- > 0;) {
    if (is_explained[i]) findings.erase(findings.begin() + static_cast<std::ptrdiff_t>(i));
  }
}

std::vector<std::string_view> probe_names() {
  std::vector<std::string_view> names;
  for (const Rule* rule : all_rules()) {
    if (!rule->detectors.empty()) names.push_back(rule->name);
  }
  return names;
}

}  // namespace culprit::probes
