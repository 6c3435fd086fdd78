// Layers, reshapes and batches of the wrong size.
#include <algorithm>
#include <utility>

#include "probes/repair/editor.h"

namespace culprit::probes::repair {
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
Edit& offer_without_weights(Editor& editor, std::string description, const Expr& changed) {
  const Names rebuilt = built_from(editor.source, changed);
  const auto& all = editor.source.config().weights;
  std::vector<std::string> dropped;
  for (const engine::WeightsConfig& weights : all) {
    if (!rebuilt.contains(weights.object.text())) continue;
    description += fmt::format("; {} then no longer fits and is dropped, so `{}` starts from random weights",
                               weights.file.filename().string(), weights.object.text());
    dropped.push_back(weights.where.pointer);
  }
  Edit& edit = editor.offer(std::move(description));
  if (!all.empty() && dropped.size() == all.size()) return edit.remove_entry("/weights");
  for (std::string& pointer : dropped) edit.remove_entry(std::move(pointer));
  return edit;
}

}  // namespace

void apply(Editor& editor, const change::ResizeLayer& change) {
  const Constructor made = editor.constructor(change.module);
  const Expr* argument = made ? made.argument(change.argument) : nullptr;
  if (argument == nullptr) return;
  const std::string &description = change.summary, needed = text_of(change.needed);

  const auto in_the_call = [&] {
    offer_without_weights(editor, description, *argument).replace(*argument, needed);
  };
  if (!change.is_shared) in_the_call();
  for (const Expr* constant : editor.source.constants_behind(*argument)) {
    if (constant == argument || number_in(constant) != change.size) continue;
    offer_without_weights(
        editor, fmt::format("{}, by changing {} where it is set", description, editor.quote(*argument)),
        *constant)
        .replace(*constant, needed);
  }
  if (change.is_shared) in_the_call();
}

void apply(Editor& editor, const change::InferSize& change) {
  const Operation call = editor.operation_at(editor.site(change.at));
  if (!call.is_method || !editor.is_written_out(call, editor.site(change.at))) return;
  const Source& source = editor.source;
  if (change.of_batch && call.operands.size() > 2 && !source.constants_behind(*call.operands[1]).empty()) {
    const bool infers =
        std::ranges::any_of(call.operands, [&](const Expr* size) { return source.text(*size) == "-1"; });
    editor.offer("take the size of the batch from the tensor")
        .replace(*call.operands[1], infers ? source.operand(*base_of(call.input())) + ".size(0)" : "-1");
  } else if (call.operands.size() == 3) {
    editor.offer("flatten each sample, whatever its size").replace_method(call, ".flatten(1)");
  }
}

void apply(Editor& editor, const change::DropLastBatch& change) {
  const engine::Config& config = editor.source.config();
  const engine::SplitConfig& split = config.data[config.phases[editor.phase].split];
  editor
      .offer(fmt::format("set drop_last on the {} split; each epoch then leaves out its last batch, of {}",
                         split.name, change.size))
      .set_flag(split.where.pointer + "/drop_last", true);
}

}  // namespace culprit::probes::repair
