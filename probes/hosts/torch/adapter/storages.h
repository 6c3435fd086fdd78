// What is remembered of each live storage. An entry pins its storage's address, though not its memory, so a
// new tensor can never be taken for a dead one.
#pragma once

#include <unordered_map>

#include "call.h"

namespace culprit::probes::adapter {

class Storages {
 public:
  struct Entry {
    WeakStorage pin;
    WriteId last_write = kNoWrite;
    std::int64_t slot = -1;  ///< On the tape.
    bool is_classified = false, is_parameter = false;
    double initial = NAN;  ///< A parameter's largest magnitude when it was first measured.
  };

  /// References last until the next sweep().
  Entry& of(const at::Tensor& tensor);
  Entry* find(Handle storage);
  TensorInfo info_of(const at::Tensor& tensor);
  /// Forgets the dead, if there may be many.
  void sweep();

 private:
  std::unordered_map<Handle, Entry> entries_;
  std::size_t sweep_at_ = 0;
};

}  // namespace culprit::probes::adapter
