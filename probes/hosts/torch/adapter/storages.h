// What is remembered of each live storage. An entry pins its storage's address, though not its memory, so a
// new tensor can never be taken for a dead one.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <deque>

#include "call.h"

namespace culprit::probes::adapter {

class Storages {
 public:
  struct Entry {
    WeakStorage pin{c10::intrusive_ptr<c10::StorageImpl>()};
    WriteId last_write = kNoWrite;
    std::int64_t slot = -1;  ///< On the tape.
    int read_in = -1;        ///< The last session in which a forward op read it with a gradient to come.
    bool is_parameter = false;
    bool is_gradient_of_weight = false;
    bool is_shard = false;  ///< This rank's part of a parameter that is a wrapper, such as a DTensor.
    double initial = NAN;   ///< A parameter's largest magnitude when it was first measured.

    /// Of a weight's gradient, when it was last read.
    struct {
      WriteId write = kNoWrite;
      std::optional<double> norm;
      bool is_unscaled = false;  ///< By a GradScaler.
    } gradient;

    /// Of the op that made it, which the history may have forgotten by the time that it is a leak.
    struct {
      Handle line = nullptr, library = nullptr;
      const Op* op = nullptr;
      std::uint16_t marks = 0;
      bool had_graph = false;
    } maker;
  };

  /// References last until the next sweep().
  Entry& of(const at::Tensor& tensor) {
    Entry* known = find(storage_of(tensor));
    return known != nullptr ? *known : add(tensor);
  }
  Entry* find(Handle storage) {
    const auto found = by_storage_.find(storage);
    return found != by_storage_.end() ? found->second : nullptr;
  }
  TensorInfo info_of(const at::Tensor& tensor) { return info_of(tensor, of(tensor)); }
  /// The same for a tensor that has just been made.
  TensorInfo info_of_new(const at::Tensor& tensor, const CallSite& site);
  /// Also through a view, or through `.data`.
  bool writes_parameter(const Call& call);
  /// Some may be dead.
  const ska::flat_hash_map<Handle, Entry*>& entries() const { return by_storage_; }
  /// Forgets the dead, if there may be many.
  void sweep();

 private:
  Entry& add(const at::Tensor& tensor);
  static TensorInfo info_of(const at::Tensor& tensor, Entry& entry);

  ska::flat_hash_map<Handle, Entry*> by_storage_;
  /// Entries are reused, since small blocks of ours among the program's tensors split the memory that those
  /// free.
  std::deque<Entry> entries_;
  std::vector<Entry*> young_, old_,
      unused_;  ///< The old have outlived many sweeps, and are seldom looked at.
  std::size_t sweeps_ = 0;
  std::size_t survivors_ = 0, young_on_host_ = 0;  ///< Of the last sweep, and since.
};

}  // namespace culprit::probes::adapter
