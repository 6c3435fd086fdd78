#include "probes/core/layers.h"

namespace culprit::probes {

std::optional<LayerEvidence> describe_layer(Host& host, Handle module, std::string_view argument,
                                            std::int64_t needed) {
  const std::optional<ModuleState> state = host.module(module);
  const std::optional<std::int64_t> size = host.module_size(module, argument);
  if (!state || !size) return std::nullopt;
  LayerEvidence layer{state->path, state->type, std::string(argument), size, needed};
  if (state->built_at) layer.site = host.describe(*state->built_at);
  return layer;
}

bool advise_resize(Wording& wording, const std::optional<LayerEvidence>& layer, const std::string& condition,
                   bool is_shared, bool may_edit) {
  if (!layer) return false;
  const std::string name = first_of({layer->module, phrase("the {}", layer->type)});
  const std::string change = phrase("set {}={} on {}", layer->argument, layer->needed, name);
  if (change.empty()) return false;

  const std::string advice = condition + change + phrase(" (it is {} now)", layer->size);
  wording.advise(advice);
  if (may_edit) {
    wording.remedies.back().changes.emplace_back(
        change::ResizeLayer{advice, layer->module, layer->argument, layer->size, *layer->needed, is_shared});
  }
  if (layer->site && layer->site->line > 0)
    wording.related.push_back(
        labelled(*layer->site, phrase("{} is made here, with {}={}", name, layer->argument, layer->size)));
  return true;
}

}  // namespace culprit::probes
