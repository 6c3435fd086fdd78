// Checks what each op makes, and follows NaN and infinities from storage to storage.
//
// Values on the host are read at once. For a device, the check is an op in its queue, and what follows from
// the answer waits in a journal until `catch_up`. Both then go through the same code.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <deque>

#include "batches.h"
#include "origin.h"

namespace culprit::probes::adapter {

class Taints {
 public:
  explicit Taints(TorchHost& host) : host_(host) {}

  /// Before the op can overwrite its operands.
  void before(const Call& call);
  void after(const Call& call);
  /// Checks a tensor that backward() starts from.
  void check_loss(const at::Tensor& loss, const CallSite& site);
  /// Checks one of a batch's tensors.
  void check_batch(const at::Tensor& tensor, const Batch& batch);
  /// Waits for the devices, works through the journal, and forgets dead storages.
  void catch_up();

  void stop() { has_stopped_ = true; }
  bool has_stopped() const { return has_stopped_; }

  ska::flat_hash_map<StorageId, Taint>& all() { return taints_; }
  /// Null for a storage that is believed finite.
  const Taint* of(StorageId storage) const;

 private:
  enum class Role : std::uint8_t {
    Made,
    Written,
    Parameter,
    Statistic,
    Found,  ///< An input that no op was seen to make.
    Loss,
    Sent,
  };

  struct Check {
    WeakStorage storage;
    WriteId write;
    Reading reading;
    Role role;
    bool fills_storage, needs_gradient, is_scalar;
    at::ScalarType dtype;
    at::Tensor tensor;  ///< Only while it is on the host and unchanged since the reading.

    bool only_looks() const { return role == Role::Found || role == Role::Loss || role == Role::Sent; }
  };

  struct Entry {
    Call call;  ///< Without tensors, if it had to wait.
    std::vector<WeakStorage> sources;
    std::vector<Check> checks;
    std::shared_ptr<Origin> origin;  ///< The one to use if the values prove to be new.
  };

  Check check_of(const at::Tensor& tensor, Role role, Reading reading);
  const Taint* parent_of(const Entry& entry, const Check& check) const;
  const Taint* unseen_parent_of(const Entry& entry, const Check& check) const;
  Taint new_taint(const Entry& entry, const Check& check) const;
  void note_magnitude(StorageId storage, WriteId write, double magnitude, Role role);
  void apply(const Entry& entry, const Check& check);
  void apply(const Entry& entry);
  void submit(Entry entry);
  void look_at(const at::Tensor& tensor, Role role, const CallSite& site);
  void for_each_input(const Call& call, const auto& visit) const;
  std::vector<WeakStorage> find_sources(const Call& call, bool has_bad_result);
  void forget_dead_taints();

  TorchHost& host_;
  ska::flat_hash_map<StorageId, Taint> taints_;
  std::deque<Entry> journal_;
  std::optional<Taint> last_number_;  ///< The last NaN that the program read, as with item().
  /// Storages on a device whose every change has been checked. Others are checked when an op reads them.
  ska::flat_hash_map<StorageId, WeakStorage> followed_;
  std::size_t sweep_at_ = 0;
  bool has_stopped_ = false;
};

}  // namespace culprit::probes::adapter
