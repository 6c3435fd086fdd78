// Ties each node of the autograd graph to the forward call that made it.
#pragma once

#include "call.h"

namespace culprit::probes::adapter {

struct Forward {
  NodeId node;
  CallSite site;
  WriteId begin = 0, end = 0;  ///< Of its writes in the history.
  Handle ran_at = nullptr;     ///< The line of the first backward() that ran the node,
  std::int64_t ran_in = 0;     ///< and its number, from 1.
};

class Graph {
 public:
  Graph();

  /// Credits a call with the nodes that this thread has made since `first`, but for those that inner calls
  /// made.
  void claim_nodes(std::int64_t first, Forward forward);

  /// Null for a node that is unknown or too old.
  Forward* forward_of(NodeId node);
  Forward* forward_of(const at::Tensor& tensor);

  /// That of the node which this thread is running, if any.
  Forward* running_node();

  /// The call that joined a newer graph, that of `roots`, to the one that an earlier backward() ran `old` in.
  std::optional<CallSite> bridge_to(NodeId old, const std::vector<at::Tensor>& roots);

  /// The backward() that is running, or that ran last.
  CallSite backward;
  std::int64_t backward_count = 0;
  WriteId backward_start = 0;
  NodeId last_node;                    ///< That any thread began.
  std::optional<Forward> failed_node;  ///< The one that raised an exception in it.

 private:
  Forward& slot_of(NodeId node);

  std::unique_ptr<Forward[], decltype(&std::free)> forwards_;
};

}  // namespace culprit::probes::adapter
