#include "probes/report/library_advice.h"

#include "probes/core/layers.h"

namespace culprit::probes {
namespace {

std::vector<change::Any> changes_for(Topic topic, const LayerEvidence& layer) {
  if (topic == Topic::Classes && layer.needed) return {change::SetLabelCount{*layer.needed}};
  if (topic == Topic::Tokens) return {change::ResizeTokenTable{}};
  if (topic == Topic::Checkpointing) return {change::NonReentrant{}};
  if (topic == Topic::Frozen) return {change::LoadTrainable{}};
  if (topic != Topic::InferenceMode) return {};
  return {change::SetArgumentOfAll{
      "pass inference_mode=False to the Trainer", {"Trainer"}, {"inference_mode"}, "False"}};
}

}  // namespace

void advise_for_library(const Incident& found, Wording& wording) {
  const auto [library, topic] = read_evidence<LibraryEvidence>(found.evidence);
  if (!topic) return;
  std::string advice(advice_of(library, *topic));
  if (advice.empty()) return;
  const auto layer = read_evidence<LayerEvidence>(found.evidence.value("layer", Json()));
  for (const auto& [hole, size] :
       {std::pair(std::string_view("{size}"), layer.size), {"{needed}", layer.needed}}) {
    const std::size_t place = advice.find(hole);
    if (place == std::string::npos) continue;
    if (!size) return;
    advice.replace(place, hole.size(), text_of(size));
  }
  // For these the library knows why, and what a rule can say of the bare op would only mislead.
  if (topic == Topic::Tokens || topic == Topic::Positions || topic == Topic::IgnoredLabels ||
      topic == Topic::Checkpointing) {
    wording.remedies.clear();
  }
  wording.remedies.insert(wording.remedies.begin(), Remedy{advice, changes_for(*topic, layer)});
}

}  // namespace culprit::probes
