#include "probes/core/cuts.h"

namespace culprit::probes {
namespace {

/// Whether gradients were on until the checkpoint turned them off.
bool is_checkpointed(const History& history, const Write& cut) {
  const Write* before = history.last_before(
      cut.id, [](const Write& write) { return write.op != nullptr && !write.site.has(kCheckpointed); });
  return cut.site.has(kCheckpointed) && (before == nullptr || before->gradients_enabled);
}

}  // namespace

Cut kind_of_cut(const History& history, const Write& cut) {
  if (cut.has(kFreezes)) return Cut::Frozen;
  if (cut.has(kDetaches)) return Cut::Detach;
  if (cut.gradients_enabled) return Cut::Op;
  return is_checkpointed(history, cut) ? Cut::Checkpoint : Cut::NoGrad;
}

std::map<WriteId, const Write*> detaches_since(const History& history, WriteId id) {
  std::map<WriteId, const Write*> detaches;
  history.first_since(id, [&](const Write& write) {
    if (write.change == Change::Viewed && write.cuts_graph) detaches[write.previous] = &write;
    return false;
  });
  return detaches;
}

}  // namespace culprit::probes
