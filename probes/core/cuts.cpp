#include "probes/core/cuts.h"

namespace culprit::probes {
namespace {

/// Whether gradients were on until the code with that mark turned them off.
bool are_turned_off_by(Mark mark, const History& history, const Write& cut) {
  const Write* before = history.last_before(
      cut.id, [&](const Write& write) { return write.op != nullptr && !write.site.has(mark); });
  return cut.site.has(mark) && (before == nullptr || before->gradients_enabled);
}

/// `model.to(device)` and `model.half()` cast each parameter with gradients off, and it stays a parameter.
bool moves_weights(const History& history, const Write& write) {
  const Write* source = write.has(kCasts) && write.site.model == nullptr ? history.source_of(write) : nullptr;
  return source != nullptr && !write.gradients_enabled && !source->has_node();
}

}  // namespace

const Write* last_cut_behind(const History& history, WriteId value) {
  const std::map<WriteId, const Write*> views = detaches_since(history, 0);
  const Write* found = history.find_ancestor(value, [&](const Write& write) {
    return (write.cuts_graph && !moves_weights(history, write)) || views.contains(write.id);
  });
  return found == nullptr || found->cuts_graph ? found : views.at(found->id);
}

Cut kind_of_cut(const History& history, const Write& cut) {
  if (cut.has(kFreezes)) return Cut::Frozen;
  if (cut.has(kDetaches)) return Cut::Detach;
  if (cut.gradients_enabled) return Cut::Op;
  if (cut.site.pass == Pass::Backward) return Cut::Gradient;
  if (are_turned_off_by(kDistribution, history, cut)) return Cut::Sample;
  return are_turned_off_by(kCheckpointed, history, cut) ? Cut::Checkpoint : Cut::NoGrad;
}

CallSite site_of_cut(const History& history, const Write& cut) {
  const CallSite* backward = cut.site.pass == Pass::Backward ? history.backward_of(cut) : nullptr;
  if (backward == nullptr) return cut.site;
  CallSite site = *backward;
  site.op = nullptr;  // Hosts do not tell backward() from autograd.grad().
  return site;
}

void advise_on_gradient(Wording& wording) {
  wording.cause_label = "this gradient gets no graph of its own";
  const std::string advice = "pass create_graph=True, so that the gradient can be trained on";
  wording.advise(advice, {change::SetArgument{advice, change::At::Cause, "create_graph", "True"}});
}

void advise_on_sampling(Wording& wording) {
  wording.cause_label = "a distribution's sample() records no graph";
  wording.advise("draw with rsample(), which passes the gradient on", {change::Reparameterize{}});
  wording.advise(
      "for a discrete distribution, which has no rsample(), weigh log_prob() or use gumbel_softmax");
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
