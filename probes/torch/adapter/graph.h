// Ties each node of the autograd graph to the forward call that made it.
#pragma once

#include <optional>

#include "call.h"

namespace culprit::adapter {

/// Sequence numbers are counted per thread.
struct NodeId {
  std::uint64_t thread = 0;
  std::int64_t sequence = -1;

  bool operator==(const NodeId&) const = default;
};

struct Forward {
  NodeId node;
  Site site;
  Moment moment = 0, end = 0;  ///< Its events in the history.
  bool is_eval_rnn = false;
  const Line* ran_at = nullptr;  ///< The first backward() that ran the node,
  std::int64_t ran_in = 0;       ///< and its number, from 1.
};

namespace graph {

/// Credits a call with the nodes that this thread has made since `first`, but for those that inner calls
/// made.
void claim_nodes(std::int64_t first, Forward forward);

/// Null for a node that is unknown or too old.
Forward* forward_of(NodeId node);
Forward* forward_of(const at::Tensor& tensor);

/// The call that joined a newer graph, that of `roots`, to the one that an earlier backward() ran `freed` in.
std::optional<Site> joint_leading_to(NodeId freed, const std::vector<at::Tensor>& roots);

/// The backward() that is running, or that ran last.
inline Site backward_site;
inline std::int64_t backward_count = 0;

}  // namespace graph
}  // namespace culprit::adapter
