// Checks what each op makes, and follows NaN and infinities from storage to storage. The ops are the
// program's, or a replay's. It waits for every value that is on a device.
#pragma once

#include <c10/util/flat_hash_map.h>

#include "batches.h"
#include "diagnosis/origin.h"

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
  /// Checks values that no op was seen to make, as of their last write.
  void check_found(const at::Tensor& tensor);
  /// For a check of a whole storage that was made elsewhere.
  void note_finite(StorageId storage, WriteId write, double magnitude);
  /// Has one storage take the taint of another, or its lack of one.
  void transfer(StorageId from, const c10::Storage& to);
  void forget_dead();
  /// Keeps what may do harm again: masks, data and spoiled state. It goes on if it had stopped.
  void start_afresh();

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
    at::Tensor tensor;
    Role role;
    double value;  ///< The worst.

    bool only_looks() const { return role == Role::Found || role == Role::Loss || role == Role::Sent; }
  };

  using Sources = std::vector<StorageId>;

  const Taint* parent_of(const Call& call, const Sources& sources, const Check& check) const;
  const Taint* unseen_parent_of(const Call& call, const Check& check) const;
  std::shared_ptr<Origin> new_origin(const Call& call, const Check& check) const;
  Taint new_taint(const Call& call, const Sources& sources, const Check& check) const;
  void note_magnitude(StorageId storage, WriteId write, double magnitude);
  void apply(const Call& call, const Sources& sources, const Check& check);
  void look_at(const at::Tensor& tensor, Role role, const CallSite& site);
  bool is_padding(const Call& call, const Check& input) const;
  Sources find_sources(const Call& call, bool has_bad_result);
  void check_outputs(const Call& call);

  TorchHost& host_;
  ska::flat_hash_map<StorageId, Taint> taints_;
  std::optional<Taint> last_number_;  ///< The last NaN that the program read, as with item().
  std::optional<Taint> last_sent_;
  std::size_t sweep_at_ = 0;
  bool has_stopped_ = false;
};

}  // namespace culprit::probes::adapter
