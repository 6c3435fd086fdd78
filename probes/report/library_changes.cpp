#include "probes/report/library_changes.h"

#include "probes/core/layers.h"

namespace culprit::probes {
namespace {

std::vector<change::Any> changes_for(Topic topic, const Incident& found) {
  const auto layer = read_evidence<LayerEvidence>(found.evidence.value("layer", Json()));
  if (topic == Topic::Classes && layer.needed) return {change::SetLabelCount{*layer.needed}};
  if (topic == Topic::Tokens) return {change::ResizeTokenTable{}};
  if (topic == Topic::Checkpointing) return {change::NonReentrant{}};
  if (topic == Topic::Frozen) return {change::LoadTrainable{}};
  if (topic != Topic::InferenceMode) return {};
  return {change::SetArgumentOfAll{
      "pass inference_mode=False to the Trainer", {"Trainer"}, {"inference_mode"}, "False"}};
}

}  // namespace

void add_library_changes(const Incident& found, Wording& wording) {
  const auto [library, topic] = read_evidence<LibraryEvidence>(found.evidence);
  if (!topic || advice_of(library, *topic).empty() || wording.remedies.empty()) return;
  std::vector<change::Any>& changes = wording.remedies.front().changes;
  std::ranges::move(changes_for(*topic, found), std::back_inserter(changes));
}

}  // namespace culprit::probes
