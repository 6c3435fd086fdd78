// A backward goes through a graph that an earlier one has freed.
#include "probes/core/rule.h"

namespace culprit::probes::graph_reuse {
namespace {

struct Evidence {
  bool carried = false, only_graph = false, rivals = false;

  void fields(auto&& field) {
    field("carried", carried, "The freed graph is from an earlier step");
    field("only_graph", only_graph, "What made it has not run since, and so can learn only through it");
    field("rivals", rivals, "The two losses have an optimizer each, as in a GAN");
  }
  Severity severity() const { return Severity::Error; }
};

class Listener : public Detector {
 public:
  using Detector::Detector;

  void on(const OptimizerStep& step) { last_step_ = step.site; }
  void on(const ParametersAssigned& event) {
    if (optimizers_.size() < 2) optimizers_.insert(event.optimizer);
  }

  void on(const FreedNodeReached& event) {
    // Without a bridge, the very same graph is run twice, and the first run is the place to edit.
    Path path{event.bridge.value_or(event.first_backward.value_or(event.backward)), event.backward};
    if (!first_time(path.cause)) return;
    if (event.first_backward)
      path.chain.push_back({*event.first_backward, "the first backward() freed the graph here"});
    Evidence evidence{.carried = event.forward.tick < event.backward.tick,
                      .only_graph = !history.has_run_again(event.forward)};
    evidence.rivals = evidence.only_graph && optimizers_.size() > 1 &&
                      last_step_.tick >= event.forward.tick && event.first_backward &&
                      event.first_backward->line != event.backward.line;
    report(path, evidence);
  }

 private:
  std::set<Handle> optimizers_;
  CallSite last_step_;
};

Wording explain(const Fault<Evidence>& fault) {
  const std::string tensor = first_of({phrase("an input of {}", actor(fault.cause, "")), "a tensor"});
  Wording wording{.symptom_label = "this backward() reaches the freed graph"};
  if (fault.evidence.carried && !fault.evidence.rivals) {
    wording.message = tensor + " carries an earlier step's graph, which backward() has freed";
    wording.cause_label = "this brings the old graph into the new step";
    wording.note(
        "retain_graph=True is no cure: the graph would grow with every step, and hold outdated weights");
    wording.advise(fault.evidence.only_graph
                       ? "compute it anew in each step, since the layers that made it learn only through it"
                       : "detach what is carried between steps, as in `state = state.detach()`, or compute "
                         "it anew in each step",
                   {change::DetachCarriedState{.may_detach = !fault.evidence.only_graph}});
    if (op_at(fault.cause).has(kStacks | kJoins))
      wording.advise(
          "if this joins a list that outlives the step, empty that after each, or keep detached values in "
          "it");
    return wording;
  }
  wording.message = "a second backward() goes through " + tensor + ", whose graph the first one freed";
  wording.cause_label = "both backward passes go through this";
  if (fault.evidence.rivals) {
    wording.advise(
        "give the first loss a detach() of the shared tensor, as for a discriminator, and keep its graph for "
        "the second, which trains what made it",
        {change::DetachForFirstLoss{}});
    wording.advise("if both losses should train it, run that forward again for the second",
                   {change::RetainGraph{}});
    return wording;
  }
  wording.advise("", {change::DetachBetweenRounds{change::At::Symptom}, change::DetachForFirstLoss{}});
  wording.advise("add the losses and call backward() once, or pass retain_graph=True to the first call",
                 {change::SumLosses{}, change::RetainGraph{}});
  wording.advise(
      "if one of the losses must not train the shared part, as a critic's must not, detach() its input");
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("graph-reuse");

}  // namespace culprit::probes::graph_reuse
