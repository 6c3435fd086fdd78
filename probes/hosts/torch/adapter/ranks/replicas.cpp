#include "replicas.h"

#include <bit>

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

/// After its first rounds, a replica is sampled in about one of 2^4.
constexpr int kSamplingLevel = 4;
/// Gradients that a program reduces itself are looked for in this many rounds.
constexpr int kRoundsToAdopt = 8;

/// Ranks must sample at the same moments, so that depends only on a clock that they share. The level of a
/// sample is the highest bit that has changed, and a journal keeps the latest of each level.
std::optional<int> level_between(std::int64_t before, std::int64_t now) {
  if (now <= before) return std::nullopt;
  const auto width = [](std::int64_t number) {
    return static_cast<int>(std::bit_width<std::uint64_t>(number));
  };
  const int level = width(before ^ now);
  return level == width(now) || level >= width(now - before) + kSamplingLevel ? std::optional(level)
                                                                              : std::nullopt;
}

}  // namespace

Replicas::Replica& Replicas::add(GroupId group) {
  if (replicas_.size() == Journal::kReplicas) {
    erase_where(shares_, [&](const Share& share) { return share.replica == &replicas_.front(); });
    replicas_.pop_front();
  }
  Replica& replica = replicas_.emplace_back(Replica{.number = ++made_, .made_at = host_.here(nullptr)});
  replica.facts.group = group;
  replica.facts.made_after = host_.collectives.count_in(group);
  replica.facts.made_at = host_.describe_line(line_at(replica.made_at));
  host_.journal.change([&](Journal::Exchanges& all) {
    Journal::Replica& place = all.replicas[made_ % Journal::kReplicas];
    std::tie(place.number, place.averagings) = std::pair(made_, 0);
    for (Journal::Checksum& checksum : place.checksums) checksum.parameters = 0;
  });
  return replica;
}

Replicas::Replica* Replicas::find(Handle wrapper) {
  const auto found = std::find_if(replicas_.rbegin(), replicas_.rend(), [&](const Replica& each) {
    return wrapper != nullptr ? each.wrapper == wrapper : !each.awaited.empty();
  });
  return found != replicas_.rend() ? &*found : nullptr;
}

void Replicas::share(Replica& replica, const at::Tensor& parameter) {
  replica.reduced.push_back(host_.parameters.add(parameter));
  if (!is_plain(parameter)) return;
  host_.storages.of(parameter).is_parameter = true;
  shares_[storage_of(parameter)] = {&replica};
  replica.elements += parameter.numel();
}

void Replicas::note_wrapper(Handle wrapper, GroupId group, const std::vector<at::Tensor>& parameters,
                            bool finds_unused) {
  if (group == kNoGroup) return;
  Replica& replica = add(group);
  std::tie(replica.wrapper, replica.finds_unused) = std::pair(wrapper, finds_unused);
  for (const at::Tensor& parameter : parameters) {
    if (parameter.requires_grad()) share(replica, parameter);
    if (!parameter.requires_grad()) replica.older.insert(storage_of(parameter));
  }
}

void Replicas::note_forward(Handle wrapper, bool reduces) {
  Replica* replica = find(wrapper);
  if (replica == nullptr) return;
  replica->forward = host_.here(nullptr);
  replica->forward_reduces = reduces;
  if (reduces) replica->awaited = replica->reduced;
}

void Replicas::note_no_sync(Handle wrapper) {
  if (Replica* replica = find(wrapper)) replica->no_sync = host_.here(nullptr);
}

/// A program that reduces a gradient itself means its parameter to be the same on all ranks.
void Replicas::adopt_reduced(GroupId group, const at::Tensor& reduced) {
  if (host_.waypoints.round() > kRoundsToAdopt) return;
  adopt_owners(group, storage_of(reduced));
  // It may be a flat buffer that the gradients were copied into.
  const History& history = host_.history();
  for (const Write* write : history.lineage(host_.last_write(reduced))) {
    if (write->id < host_.graph.backward_start || !write->has(kCopies)) continue;
    for (const WriteId source : history.sources_of(*write)) {
      if (const Write* copied = history.at(source)) adopt_owners(group, copied->storage);
    }
  }
}

void Replicas::adopt_owners(GroupId group, Handle gradient) {
  const Storages::Entry* entry = host_.storages.find(gradient);
  if (entry == nullptr || !entry->is_gradient_of_weight) return;
  if (by_gradient_.empty()) {
    for (const at::Tensor& parameter : host_.parameters.alive()) {
      if (is_plain(parameter.grad()))
        by_gradient_.emplace(storage_of(parameter.grad()), parameter.unsafeGetTensorImpl());
    }
  }
  for (auto [owner, last] = by_gradient_.equal_range(gradient); owner != last; ++owner) {
    const at::Tensor parameter = host_.parameters.tensor_of(owner->second);
    if (!is_plain(parameter) || shares_.count(storage_of(parameter)) != 0) continue;
    const auto is_its = [&](const Replica& each) {
      return !each.facts.is_wrapped && each.facts.group == group;
    };
    const auto known = std::ranges::find_if(replicas_, is_its);
    Replica& replica = known != replicas_.end() ? *known : add(group);
    replica.facts.is_wrapped = false;
    share(replica, parameter);
  }
}

void Replicas::note_collective(GroupId group, std::string_view op, const c10::IValue& tensors) {
  if (TorchHost::in_backward()) {
    // A sharded model has nothing to compare but its batches. With a second group, ranks may share those.
    if (op == "reduce_scatter" && !std::exchange(has_looked_for_shards_, true) &&
        host_.collectives.uses_one_group() && host_.program.ask<bool>("ranks.has_sharded_model")) {
      add(group);
    }
    return;
  }
  for_each_tensor(tensors, [&](const at::Tensor& tensor) {
    if (!is_plain(tensor)) return;
    exchanged_ += tensor.numel();
    if (op == "all_reduce") adopt_reduced(group, tensor);
  });
}

void Replicas::note_update(Replica& replica, const CallSite& site) {
  if (2 * exchanged_ >= replica.elements) {
    exchanged_ = 0;
    host_.journal.change(
        [&](Journal::Exchanges& all) { ++all.replicas[replica.number % Journal::kReplicas].averagings; });
  }
  if (std::exchange(replica.is_updated, true)) return;
  replica.was_reduced = false;
  ReplicaFacts& facts = replica.facts;
  if (!facts.updated_at && site.pass == Pass::Update) {
    facts.updated_at = host_.describe_line(line_at(site));
    replica.is_unpublished = true;
  }
  if (!replica.unreduced) return;
  ++replica.local_updates;
  if (facts.unreduced) return;
  facts.unreduced = replica.unreduced->first;
  facts.unreduced_at = host_.describe_line(line_at(replica.unreduced->second));
  facts.unreduced_at->step = replica.unreduced->second.step;
  replica.is_unpublished = true;
}

void Replicas::note_write(const Call& call, const Operand& operand, WaypointId waypoint) {
  const auto share = shares_.find(storage_of(operand.tensor));
  if (share != shares_.end()) {
    note_update(*share->second.replica, call.site);
  } else if (!host_.storages.of(operand.tensor).is_gradient_of_weight) {
    return;
  }
  Visits& visits = host_.waypoints.visits(waypoint);
  visits.writes_weights = true;
  const auto is_drawn = [](const Write& write) { return write.has(kRandom); };
  if (visits.rounds == 1 && !visits.writes_noise && host_.waypoints.round() > 0)
    visits.writes_noise =
        host_.history().find_ancestor(host_.last_write(operand.tensor), is_drawn, backward_end_) != nullptr;
}

void Replicas::note_call(const Call& call, WaypointId waypoint) {
  if (batches_ < Journal::kBatches && call.op().has(kLayer) && c10::GradMode::is_enabled()) note_batch(call);
  if (replicas_.empty()) return;
  for (const Operand& operand : call.operands) {
    if (operand.is_written || call.op().has(kCollective)) {
      note_write(call, operand, waypoint);
    } else if (operand.is_parameter && !call.results.empty() && call.results[0].requires_grad()) {
      const auto share = shares_.find(storage_of(operand.tensor));
      if (share == shares_.end()) continue;
      std::tie(share->second.reader, share->second.read_in) = std::pair(waypoint, host_.waypoints.round());
      WaypointId& first = share->second.replica->first_reader;
      if (first == kNoWaypoint) first = waypoint;
    }
  }
}

void Replicas::before_backward() {
  checkpoint_.reset();
  for (Replica& replica : replicas_)
    replica.collectives_before = host_.collectives.count_in(static_cast<GroupId>(replica.facts.group));
}

void Replicas::note_gradients(Replica& replica, const ska::flat_hash_set<Handle>& with_gradients) {
  const std::int64_t collectives = host_.collectives.count_in(static_cast<GroupId>(replica.facts.group));
  const bool is_reduced = replica.wrapper == nullptr || collectives > replica.collectives_before;
  CallSite site = host_.graph.backward;
  if (is_reduced) {
    replica.unreduced.reset();
    replica.was_reduced = true;
    replica.local_updates = 0;
    if (replica.wrapper != nullptr && checkpoint_ &&
        collectives_before_checkpoint_ == host_.journal.exchanges().count)
      replica.unreduced = {Unreduced::Checkpoint, checkpoint_->at_time_of(site)};
  } else if (replica.forward && !replica.forward_reduces) {
    site.line = replica.no_sync.value_or(*replica.forward).line;
    replica.unreduced = {Unreduced::NoSync, site};
  } else if (!replica.forward && replica.first_reader != kNoWaypoint) {
    site.line = host_.waypoints.caller_of_model(replica.first_reader);
    replica.unreduced = {Unreduced::Bypassed, site};
  } else if (!replica.unreduced || replica.was_reduced) {
    replica.unreduced = {Unreduced::Spent, site};
  }

  std::erase_if(replica.awaited, [&](Handle parameter) { return with_gradients.count(parameter) != 0; });
  if (!replica.awaited.empty() && !replica.finds_unused) report_unfinished(replica, {}, /*has_failed=*/false);

  const std::int64_t clock = collectives + replica.local_updates;
  if (const std::optional<int> level = level_between(std::exchange(replica.last_sampled, clock), clock))
    take_checksum(replica, *level);
}

void Replicas::after_backward(std::span<const Handle> with_gradients) {
  const ska::flat_hash_set<Handle> reached(with_gradients.begin(), with_gradients.end());
  for (Replica& replica : replicas_) {
    if (std::ranges::any_of(replica.reduced,
                            [&](Handle parameter) { return reached.count(parameter) != 0; })) {
      note_gradients(replica, reached);
      replica.forward.reset();
      replica.no_sync.reset();
      replica.first_reader = kNoWaypoint;
      replica.is_updated = false;
    }
    publish(replica);
  }
  by_gradient_.clear();
  exchanged_ = 0;
  backward_end_ = host_.history().now();
}

void Replicas::publish(Replica& replica) {
  if (fetched_at_ && !replica.facts.fetched_at) {
    replica.facts.fetched_at = host_.describe_line(line_at(*fetched_at_));
    replica.is_unpublished = true;
  }
  if (std::exchange(replica.is_unpublished, false)) host_.journal.define(replica.number, replica.facts);
}

}  // namespace culprit::probes::adapter
