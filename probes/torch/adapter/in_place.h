// inplace-conflict: a write to a tensor that backward still needs, whether or not PyTorch notices.
#pragma once

#include "graph.h"

namespace culprit::adapter::in_place {

/// Remembers the writes of a finished call that a saved tensor's version counter might miss.
void note_writes(const Call& call);

/// Reports operands of a backward node's op that were silently written since the forward call.
/// `gradients` are the storages that the node was handed.
void check_reads(const Call& call, const Forward& forward, c10::ArrayRef<StorageId> gradients);

/// Finds the write behind PyTorch's own complaint, if that is what `message` is.
void explain(const std::string& message, const Forward& forward);

}  // namespace culprit::adapter::in_place
