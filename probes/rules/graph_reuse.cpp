// A backward goes through a graph that an earlier one has freed.
#include "probes/core/rule.h"

namespace culprit::probes::graph_reuse {
namespace {

struct Evidence {
  bool carried = false;

  void fields(auto&& field) { field("carried", carried, "The freed graph is from an earlier step"); }
  Severity severity() const { return Severity::Error; }
};

class Listener : public Detector {
 public:
  using Detector::Detector;

  void on(const FreedNodeReached& event) {
    // Without a bridge, the very same graph is run twice, and the first run is the place to edit.
    Path path{event.bridge.value_or(event.first_backward.value_or(event.backward)), event.backward};
    if (!first_time(path.cause)) return;
    if (event.first_backward)
      path.chain.push_back({*event.first_backward, "the first backward() freed the graph here"});
    report(path, Evidence{.carried = event.forward.tick < event.backward.tick});
  }
};

Wording explain(const Fault<Evidence>& fault) {
  const std::string tensor = first_of({phrase("an input of {}", actor(fault.cause, "")), "a tensor"});
  Wording wording{.symptom_label = "this backward() reaches the freed graph"};
  if (fault.evidence.carried) {
    wording.message = tensor + " carries an earlier step's graph, which backward() has freed";
    wording.cause_label = "this brings the old graph into the new step";
    wording.note(
        "retain_graph=True is no cure: the graph would grow with every step, and hold outdated weights");
    wording.advise(
        "detach what is carried between steps, as in `state = state.detach()`, or compute it anew in each "
        "step",
        {change::DetachCarriedState{}});
    return wording;
  }
  wording.message = "a second backward() goes through " + tensor + ", whose graph the first one freed";
  wording.cause_label = "both backward passes go through this";
  wording.advise("if the second loss should not train the shared part, detach() its input",
                 {change::DetachBetweenRounds{change::At::Symptom}, change::DetachForFirstLoss{}});
  wording.advise(
      "otherwise add the losses and call backward() once, or pass retain_graph=True to the first call",
      {change::RetainGraph{}});
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("graph-reuse");

}  // namespace culprit::probes::graph_reuse
