// Follows the parameters of which other ranks have copies: whether their gradients are reduced, what writes
// them, and from time to time their norms.
#pragma once

#include <deque>

#include "collectives.h"

namespace culprit::probes::adapter {

class Replicas {
 public:
  explicit Replicas(TorchHost& host) : host_(host) {}

  // What a DistributedDataParallel does. `parameters` are in its reducer's order, with the frozen ones.
  void note_wrapper(Handle wrapper, GroupId group, const std::vector<at::Tensor>& parameters,
                    bool finds_unused);
  void note_forward(Handle wrapper, bool reduces);
  void note_no_sync(Handle wrapper);
  /// For any error of its forward, or with no wrapper for one of a backward().
  void explain(Handle wrapper, const std::string& message);

  /// Of a call outside the backward pass.
  void note_call(const Call& call, WaypointId waypoint);
  void note_collective(GroupId group, std::string_view op, const c10::IValue& tensors);
  void note_rate(double rate) { rate_ = rate; }
  void note_schedule(const CallSite& site) { rate_set_at_ = site; }
  /// A checkpointed block begins a backward pass of its own.
  void note_checkpoint();
  void before_backward();
  void after_backward(std::span<const Handle> with_gradients);

 private:
  struct Replica;
  /// One of a replica's parameters.
  struct Share {
    Replica* replica;
    WaypointId reader = kNoWaypoint;
    std::int64_t read_in = -1;  ///< A round.
  };
  struct Replica {
    std::int64_t number = 0;
    Handle wrapper = nullptr;
    CallSite made_at;
    ReplicaFacts facts;
    bool is_unpublished = true, finds_unused = false;
    std::vector<Handle> reduced,
        summed;                 ///< The parameters that its reducer has, and those of its checksums.
    std::set<StorageId> older;  ///< The frozen ones that the wrapper found.
    std::int64_t elements = 0;

    // Since the last backward().
    std::optional<CallSite> forward, no_sync;
    WaypointId first_reader = kNoWaypoint;
    bool forward_reduces = false, is_updated = false;

    std::vector<Handle> awaited;   ///< By the reducer.
    Handle left_out_by = nullptr;  ///< The line of the branch behind that,
    bool was_read = false;         ///< and whether the forward used the first of them.
    std::optional<std::pair<Unreduced, CallSite>> unreduced;  ///< Of the last backward() that reached it.
    bool was_reduced = false;                                 ///< Since the last update.
    std::int64_t collectives_before = 0, local_updates = 0, last_sampled = 0;
  };

  Replica& add(GroupId group);
  Replica* find(Handle wrapper);
  void share(Replica& replica, const at::Tensor& parameter);
  void adopt_reduced(GroupId group, const at::Tensor& reduced);
  void adopt_owners(GroupId group, Handle gradient);
  void note_write(const Call& call, const Operand& operand, WaypointId waypoint);
  void note_update(Replica& replica, const CallSite& site);
  void note_batch(const Call& call);
  void note_gradients(Replica& replica, const ska::flat_hash_set<Handle>& with_gradients);
  void report_unfinished(Replica& replica, std::vector<Handle> missing, bool has_failed);

  std::vector<at::Tensor> list_parameters(Replica& replica);
  void take_checksum(Replica& replica, int level);
  void publish(Replica& replica);

  TorchHost& host_;
  std::deque<Replica> replicas_;
  ska::flat_hash_map<StorageId, Share> shares_;
  std::multimap<Handle, Handle> by_gradient_;  ///< The parameters, once this round has reduced a gradient.
  std::int64_t made_ = 0;
  std::int64_t exchanged_ = 0;  ///< Elements, since the last backward().
  WriteId backward_end_ = 0;
  double rate_ = NAN;
  std::optional<CallSite> rate_set_at_, fetched_at_, checkpoint_;
  std::int64_t collectives_before_checkpoint_ = 0;
  std::int64_t digested_round_ = -1, batches_ = 0;
  bool has_looked_for_shards_ = false;
};

}  // namespace culprit::probes::adapter
