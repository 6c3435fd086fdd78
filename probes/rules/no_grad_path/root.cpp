// backward() starts from a value with no graph.
#include "probes/rules/no_grad_path/evidence.h"

namespace culprit::probes::no_grad_path {
namespace {

/// A parameter needs a gradient when it gets its first values, and may be frozen later with no op.
bool has_graph(const Write& write) {
  return write.needs_gradient && write.gradients_enabled && !write.site.has(kConstructing);
}

bool is_layer(const Write& write) { return write.has(kLayer) && write.site.module != nullptr; }

class Root : public Detector {
 public:
  using Detector::Detector;

  void on(const ParametersAssigned& event) {
    if (event.is_new) assigned_.clear();
    std::ranges::copy(event.parameters, std::back_inserter(assigned_));
  }

  void on(const RootWithoutGraph& event) {
    Path path{event.site, event.site};
    Evidence evidence;
    if (const Write* cut = find_cut(event.root)) {
      evidence.cut = only_changes_weights(*cut, event.root) ? Cut::Frozen : kind_of_cut(history, *cut);
      if (evidence.cut == Cut::NoGrad && rebinds_weight(*cut)) evidence.rebinds = true;
      path.cause = evidence.cut == Cut::NoGrad ? event.gradients_off_at.value_or(cut->site)
                                               : site_of_cut(history, *cut);
    } else if (const Write* last = history.find_ancestor(event.root, has_graph)) {
      // A detach that is no op, as `.data` may be: the graph was last seen here.
      path.cause = last->site;
      path.cause.op = nullptr;
      evidence.cut = only_changes_weights(*last, event.root) ? Cut::Frozen : Cut::Detach;
    } else if (const Write* root = history.at(event.root)) {
      path.cause = root->site;
      evidence.cut = reason_without_cut(*root);
    }
    if (evidence.cut == Cut::Checkpoint) path.topic = Topic::Checkpointing;
    if (evidence.cut == Cut::Frozen) {
      path.topic = Topic::Frozen;
      evidence.unused = unfrozen_parameters();
    }
    if (first_time(path.cause)) report(path, evidence);
  }

 private:
  /// As a merge of adapters does. The weights would still give the loss a graph, if they needed a gradient.
  bool only_changes_weights(const Write& cut, WriteId loss) const {
    const auto writes_weight = [&](const Write& write) {
      return write.site.line == cut.site.line && write.is_in_place() && write.has(kAdds | kCopies);
    };
    const Write* weight =
        cut.site.model == nullptr ? history.find_ancestor(loss, writes_weight, cut.id) : nullptr;
    return weight != nullptr && host.owner_of(host.tensor_name(weight->storage)) != nullptr;
  }

  /// As in `w = w - rate * w.grad`.
  bool rebinds_weight(const Write& cut) const {
    const auto is_gradient = [](const Write& write) { return write.site.pass == Pass::Backward; };
    return cut.has(kAdds) && cut.reads_leaf(0) && history.find_ancestor(cut.id, is_gradient) != nullptr;
  }

  std::vector<std::string> unfrozen_parameters() {
    std::erase_if(assigned_, [&](Handle each) {
      const std::optional<ParameterState> state = host.parameter(each);
      return !state || !state->needs_gradient;
    });
    return parameter_names(assigned_);
  }

  /// Also by way of Python's numbers or NumPy.
  const Write* find_cut(WriteId value) const {
    if (const Write* cut = last_cut_behind(history, value)) return cut;
    const Write* import = history.find_ancestor(
        value, [](const Write& write) { return write.has(kImports) && write.change == Change::Made; });
    if (import == nullptr) return nullptr;

    // A Python number carries no history, so take a tensor made of one to come from the last that was read.
    // If no layer leads to the value, the model's output went that way too, and others may have been read
    // since.
    const bool has_layer = history.find_ancestor(value, is_layer) != nullptr;
    const Write* cut = nullptr;
    history.last_before(import->id, [&](const Write& write) {
      if (write.site.tick != import->site.tick) return true;
      const bool is_read = write.change == Change::Read;
      if (is_read || (write.has(kExports) && !has_layer))
        cut = write.cuts_graph ? &write : find_cut(write.previous);
      return cut != nullptr || (is_read && has_layer);
    });
    return cut;
  }

  std::optional<Cut> reason_without_cut(const Write& root) const {
    if (history.find_ancestor(root.id, is_layer) != nullptr) return Cut::Frozen;
    const auto is_forgotten = [&](const Write& write) {
      return write.site.tick == root.site.tick && write.id > 0 && !history.reaches(write.id - 1);
    };
    return history.last_before(root.id, is_forgotten) == nullptr ? std::optional(Cut::None) : std::nullopt;
  }

  std::vector<Handle> assigned_;  ///< To the latest optimizer.
};

}  // namespace

constinit const DetectorType kRoot = kDetector<Root>;

}  // namespace culprit::probes::no_grad_path
