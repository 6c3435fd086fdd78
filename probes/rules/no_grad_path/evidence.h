// A loss, or a term of it, has no graph. The cause is where the graph was cut.
#pragma once

#include "probes/core/cuts.h"
#include "probes/core/rule.h"

namespace culprit::probes::no_grad_path {

struct Evidence {
  std::optional<Cut> cut;
  std::optional<bool> term, rebinds;
  std::vector<std::string> unused;

  void fields(auto&& field) {
    field(
        "cut", cut,
        "What cut the graph: an op that has no gradient, a detach, `no_grad`, frozen parameters, a reentrant "
        "checkpoint, a distribution's `sample()`, a gradient without `create_graph`, or nothing, since "
        "nothing upstream needs a gradient. It is left out if the cut is older than culprit remembers");
    field("term", term, "Only a term of the loss is cut off, so PyTorch raises nothing");
    field("rebinds", rebinds, "The cut is an update by hand, which makes a new tensor of a weight");
    field("unused", unused, "Parameters of the optimizer that are not frozen, and do not go into the loss");
  }
  Severity severity() const { return term ? Severity::Warning : Severity::Error; }
  bool yields_to(const Rival& other) const { return term && other.rule == "untrained-parameter"; }
};

extern const DetectorType kRoot, kTerms;

}  // namespace culprit::probes::no_grad_path
