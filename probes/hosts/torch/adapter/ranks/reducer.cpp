// Tells the rules what is behind the errors of DistributedDataParallel's reducer.
#include <sstream>

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

/// The parameters whose numbers follow some words of a message.
std::vector<Handle> listed_after(const std::string& message, const char* words,
                                 const std::vector<Handle>& all) {
  std::vector<Handle> listed;
  const std::size_t start = message.find(words);
  if (start == std::string::npos) return listed;
  std::istringstream rest(message.substr(start + std::strlen(words)));
  if (std::string_view(words).ends_with("rank ")) rest.ignore(std::ssize(message), ':');
  for (std::size_t number = 0; rest >> number && number < all.size();) listed.push_back(all[number]);
  return listed;
}

}  // namespace

void Replicas::note_checkpoint() {
  const Forward* block = replicas_.empty() ? nullptr : host_.graph.running_node();
  if (block == nullptr) return;
  checkpoint_ = block->site;
  collectives_before_checkpoint_ = host_.journal.exchanges().count;
}

void Replicas::report_unfinished(Replica& replica, std::vector<Handle> missing, bool has_failed) {
  for (const Handle parameter : missing.empty() ? replica.reduced : std::vector<Handle>()) {
    if (std::ranges::count(replica.awaited, parameter) > 0) missing.push_back(parameter);
  }
  if (!has_failed) {
    // Only now can the round's lines be told from those of the one before.
    const at::Tensor first = host_.parameters.tensor_of(missing.front());
    const auto share = is_plain(first) ? shares_.find(storage_of(first)) : shares_.end();
    replica.was_read = share != shares_.end() && share->second.read_in == host_.waypoints.round();
    const WaypointId reader = share != shares_.end() ? share->second.reader : kNoWaypoint;
    replica.left_out_by = reader != kNoWaypoint
                              ? host_.waypoints.branch_left_out(replica.was_read ? kNoWaypoint : reader)
                              : nullptr;
  }
  ReductionFailed event{.wrapped_at = replica.made_at,
                        .backward = host_.graph.backward,
                        .parameters = missing,
                        .were_used = replica.was_read,
                        .finds_unused = replica.finds_unused,
                        .has_raised = has_failed};
  if (replica.left_out_by != nullptr)
    event.behind = CallSite{.line = replica.left_out_by}.at_time_of(event.backward);
  host_.debugger.emit(event);
}

void Replicas::explain(Handle wrapper, const std::string& message) {
  Replica* replica = find(wrapper);
  if (replica == nullptr) return;
  if (says(message, "Expected to have finished reduction")) {
    report_unfinished(*replica, listed_after(message, "did not receive grad for rank ", replica->reduced),
                      /*has_failed=*/true);
  } else if (says(message, "Expected to mark a variable ready only once")) {
    const std::vector<Handle> twice = listed_after(message, "Parameter at index ", replica->reduced);
    host_.debugger.emit(ReductionFailed{.wrapped_at = replica->made_at,
                                        .backward = host_.graph.backward,
                                        .behind = checkpoint_,
                                        .parameters = twice,
                                        .is_ready_twice = true,
                                        .has_raised = true});
  }
}

}  // namespace culprit::probes::adapter
