// backward() starts from a value with no graph. The cause is where the graph was cut.
#include "probes/core/cuts.h"
#include "probes/core/rule.h"

namespace culprit::probes::no_grad_path {
namespace {

struct Evidence {
  std::optional<Cut> cut;

  void fields(auto&& field) {
    field(
        "cut", cut,
        "What cut the graph: an op that has no gradient, a detach, `no_grad`, frozen parameters, a reentrant "
        "checkpoint, a distribution's `sample()`, a gradient without `create_graph`, or nothing, since "
        "nothing upstream needs a gradient. It is left out if the cut is older than culprit remembers");
  }
  Severity severity() const { return Severity::Error; }
};

/// A parameter needs a gradient when it gets its first values, and may be frozen later with no op.
bool has_graph(const Write& write) {
  return write.needs_gradient && write.gradients_enabled && !write.site.has(kConstructing);
}

bool is_layer(const Write& write) { return write.has(kLayer) && write.site.module != nullptr; }

class Listener : public Detector {
 public:
  using Detector::Detector;

  void on(const RootWithoutGraph& event) {
    Path path{event.site, event.site};
    Evidence evidence;
    if (const Write* cut = find_cut(event.root)) {
      evidence.cut = kind_of_cut(history, *cut);
      path.cause = evidence.cut == Cut::NoGrad ? event.gradients_off_at.value_or(cut->site)
                                               : site_of_cut(history, *cut);
    } else if (const Write* last = history.find_ancestor(event.root, has_graph)) {
      // A detach that is no op, as `.data` may be: the graph was last seen here.
      path.cause = last->site;
      path.cause.op = nullptr;
      evidence.cut = Cut::Detach;
    } else if (const Write* root = history.at(event.root)) {
      path.cause = root->site;
      evidence.cut = reason_without_cut(*root);
    }
    if (evidence.cut == Cut::Checkpoint) path.topic = Topic::Checkpointing;
    if (evidence.cut == Cut::Frozen) path.topic = Topic::Frozen;
    if (first_time(path.cause)) report(path, evidence);
  }

 private:
  /// `model.to(device)` and `model.half()` cast each parameter with gradients off, and it stays a parameter.
  bool moves_weights(const Write& write) const {
    const Write* source =
        write.has(kCasts) && write.site.model == nullptr ? history.source_of(write) : nullptr;
    return source != nullptr && !write.gradients_enabled && !source->has_node();
  }

  /// The latest write behind a value that was given a graph and left none.
  const Write* find_cut_by_op(WriteId value, const std::map<WriteId, const Write*>& views) const {
    const Write* found = history.find_ancestor(value, [&](const Write& write) {
      return (write.cuts_graph && !moves_weights(write)) || views.contains(write.id);
    });
    return found == nullptr || found->cuts_graph ? found : views.at(found->id);
  }

  /// The same, also by way of Python's numbers or NumPy.
  const Write* find_cut(WriteId value) const {
    const std::map<WriteId, const Write*> views = detaches_since(history, 0);
    if (const Write* cut = find_cut_by_op(value, views)) return cut;
    const Write* import = history.find_ancestor(
        value, [](const Write& write) { return write.has(kImports) && write.change == Change::Made; });
    if (import == nullptr) return nullptr;

    // A Python number carries no history, so take a tensor made of one to come from the last that was read.
    const Write* read =
        history.last_before(import->id, [](const Write& write) { return write.change == Change::Read; });
    if (read != nullptr && read->site.tick == import->site.tick) {
      if (const Write* cut = read->cuts_graph ? read : find_cut(read->previous)) return cut;
    }
    // Others may have been read since. If no layer leads to the value, the model's output went that way too.
    if (history.find_ancestor(value, is_layer) != nullptr) return nullptr;
    const Write* cut = nullptr;
    history.last_before(import->id, [&](const Write& write) {
      if (write.site.tick != import->site.tick) return true;
      if (write.change == Change::Read || write.has(kExports))
        cut = write.cuts_graph ? &write : find_cut_by_op(write.previous, views);
      return cut != nullptr;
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
};

Wording explain(const Fault<Evidence>& fault) {
  const Site& cause = fault.cause;
  const std::optional<Cut> cut = fault.evidence.cut;
  Wording wording{.cause_label = "the graph is cut here",
                  .symptom_label = "backward() starts from a value with no graph"};
  if (cut == Cut::Detach || (cut == Cut::Op && op_at(cause).has(kInspects | kImports))) {
    wording.message = quoted_op(cause, "a detach") + " cut the graph";
    wording.advise(
        "build the loss from the tensor itself; detach(), .data, .item() and torch.tensor() all drop its "
        "graph",
        {change::KeepGraph{}});
  } else if (cut == Cut::Op) {
    wording.message = actor(cause) + " has no gradient";
    wording.advise("build the loss from the values before " + quoted_op(cause) +
                       ", such as the raw scores, and use its result only for metrics",
                   {change::KeepGraph{}});
  } else if (cut == Cut::NoGrad) {
    wording.message = actor(cause, "the forward") + " ran with gradients turned off";
    wording.cause_label = cause.op.empty() ? "gradients are turned off here" : "no graph is recorded here";
    wording.advise("run the forward and the loss outside no_grad, or do not call backward() here",
                   {change::EnableGradients{}});
  } else if (cut == Cut::Sample) {
    wording.message = "the loss is computed from a sample, which has no gradient";
    advise_on_sampling(wording);
  } else if (cut == Cut::Gradient) {
    wording.message = "the loss is computed from a gradient that was taken without create_graph";
    advise_on_gradient(wording);
  } else if (cut == Cut::Checkpoint) {
    wording.message = "a reentrant checkpoint recorded no graph for " + first_of({cause.module, "its block"});
    wording.cause_label = "no graph is recorded here";
    wording.note("it records one only if an input needs a gradient, and behind frozen layers none does");
    wording.advise("call checkpoint() with use_reentrant=False", {change::NonReentrant{}});
  } else if (cut == Cut::Frozen) {
    wording.message = "every parameter behind the loss is frozen";
    wording.cause_label = "nothing here requires a gradient";
    wording.advise("call requires_grad_(True) on the part that should learn", {change::Unfreeze{}});
  } else {
    wording.message = cut ? "nothing behind the loss requires a gradient" : "the loss has no graph";
    wording.cause_label = "nothing here requires a gradient";
    if (!cut) wording.note("if it was cut, that was earlier than culprit remembers");
    wording.advise(
        "compute the loss from the model's output, or call requires_grad_() on the input whose gradient you "
        "want");
  }
  wording.message += ", so backward() has nothing to follow";
  wording.note("setting requires_grad on the loss would silence PyTorch's error, and train nothing");
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("no-grad-path");

}  // namespace culprit::probes::no_grad_path
