// Layers of the wrong size.
#include <algorithm>
#include <utility>

#include "probes/fixes/fault.h"

namespace culprit::probes::fixes {
namespace {

/// The objects, module types and functions that are built from the code at `changed`.
Names built_from(const Source& source, const Expr& changed) {
  Names owners{source.snippet_of(changed).owner};
  for (std::size_t known = 0; std::exchange(known, owners.size()) != owners.size();) {
    for (const Snippet& snippet : source.snippets()) {
      const bool builds = !snippet.owner.empty() && !snippet.pointer.ends_with("/forward");
      if (builds && overlap(read_first(snippet.block), owners)) owners.insert(snippet.owner);
    }
  }
  return owners;
}

/// Offers a change of size at `changed`, together with the loss of the weights that it outgrows.
Edit& offer_without_weights(Fault& fault, std::string description, const Expr& changed) {
  const Names rebuilt = built_from(fault.source, changed);
  const auto& all = fault.source.config().weights;
  std::vector<std::string> dropped;
  for (const engine::WeightsConfig& weights : all) {
    if (!rebuilt.contains(weights.object.text())) continue;
    description += fmt::format("; {} then no longer fits and is dropped, so `{}` starts from random weights",
                               weights.file.filename().string(), weights.object.text());
    dropped.push_back(weights.where.pointer);
  }
  Edit& edit = fault.offer(std::move(description), " now)");
  if (!all.empty() && dropped.size() == all.size()) return edit.remove_entry("/weights");
  for (std::string& pointer : dropped) edit.remove_entry(std::move(pointer));
  return edit;
}

}  // namespace

void resize_layer(Fault& fault, std::string_view condition) {
  const Fact layer = fault.evidence["layer"];
  const Constructor made = fault.constructor(layer["module"].text());
  const Expr* argument = made ? made.argument(layer["argument"].text()) : nullptr;
  if (argument == nullptr || !layer["needed"].known()) return;
  const std::string description = std::string(condition) + rules::resize_advice(layer),
                    needed = layer["needed"].text();

  const auto in_the_call = [&] {
    offer_without_weights(fault, description, *argument).replace(*argument, needed);
  };
  // A count of classes or tokens is best changed where it is set, so that its other uses follow. A size that
  // does not fit the input is more often right in its other uses.
  if (fault.evidence["reason"].known()) in_the_call();
  for (const Expr* constant : fault.source.constants_behind(*argument)) {
    if (constant == argument || number_in(constant) != layer["size"].number()) continue;
    offer_without_weights(
        fault, fmt::format("{}, by changing {} where it is set", description, fault.quote(*argument)),
        *constant)
        .replace(*constant, needed);
  }
  in_the_call();
}

}  // namespace culprit::probes::fixes
