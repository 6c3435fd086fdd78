// Finds the write to a tensor that backward still needs, whether or not PyTorch notices it.
#pragma once

#include <c10/util/flat_hash_map.h>

#include "graph.h"

namespace culprit::probes::adapter {

class InPlaceWrites {
 public:
  explicit InPlaceWrites(TorchHost& host) : host_(host) {}

  /// Remembers the writes of a finished call that a saved tensor's version counter might miss.
  void note_writes(const Call& call);
  /// Reports operands of a backward node's op that were silently written since the forward call.
  /// `gradients` are the storages that the node was handed.
  void check_reads(const Call& call, const Forward& forward, c10::ArrayRef<StorageId> gradients);
  /// Finds the write behind PyTorch's own complaint, if that is what `message` is.
  void explain(const std::string& message, const Forward& forward, const std::vector<at::Tensor>& roots);

 private:
  struct QuietWrite {
    WeakStorage storage;
    WriteId write;
    const void* counter;  ///< The version counter that it bumped, if any.
    const char *begin, *end;
  };

  void report_silent(const at::Tensor& saved, const Forward& forward, bool bumped_another_counter);

  TorchHost& host_;
  ska::flat_hash_map<StorageId, QuietWrite> last_;
  WriteId latest_ = kNoWrite;
  std::size_t sweep_at_ = 64;
};

}  // namespace culprit::probes::adapter
