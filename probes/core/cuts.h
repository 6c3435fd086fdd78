// The ways in which values go on without their graph.
#pragma once

#include "probes/core/evidence.h"
#include "probes/core/history.h"
#include "probes/core/wording.h"

namespace culprit::probes {

enum class Cut : std::uint8_t { Op, Detach, NoGrad, Frozen, None, Checkpoint, Sample, Gradient };
constexpr Names names_of(Cut /*cut*/) {
  return {"op", "detach", "no-grad", "frozen", "none", "checkpoint", "sample", "gradient"};
}

/// Whether gradients are off for a block of code.
constexpr bool is_block(Cut cut) {
  return cut == Cut::NoGrad || cut == Cut::Checkpoint || cut == Cut::Sample || cut == Cut::Gradient;
}

/// The latest write behind a value that was given a graph and left none.
const Write* last_cut_behind(const History& history, WriteId value);

/// For a write that `cuts_graph`.
Cut kind_of_cut(const History& history, const Write& cut);
CallSite site_of_cut(const History& history, const Write& cut);

void advise_on_sampling(Wording& wording);
void advise_on_gradient(Wording& wording);

/// A detach makes no values of its own, so it is found by the write whose values it passed on.
std::map<WriteId, const Write*> detaches_since(const History& history, WriteId id);

}  // namespace culprit::probes
