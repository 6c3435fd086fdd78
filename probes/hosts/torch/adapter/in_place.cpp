#include "in_place.h"

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

/// PyTorch gives a counter no public identity, but its handle is one pointer.
const void* counter_of(const at::Tensor& tensor) {
  static_assert(sizeof(c10::VariableVersion) == sizeof(void*));
  const void* counter = nullptr;
  std::memcpy(&counter, static_cast<const void*>(&tensor.unsafeGetTensorImpl()->version_counter()),
              sizeof counter);
  return counter;
}

/// The bytes of a tensor. With gaps between its elements it has no such span, and gets its first element's.
std::pair<const char*, const char*> bytes_of(const at::Tensor& tensor) {
  const char* begin =
      static_cast<const char*>(tensor.storage().data()) + tensor.storage_offset() * tensor.element_size();
  return {begin, begin + (tensor.is_non_overlapping_and_dense() ? tensor.nbytes() : 1)};
}

}  // namespace

void InPlaceWrites::note_writes(const Call& call) {
  if (call.site.pass == Pass::Backward || call.site.has(kGradcheck) || call.op().has(kAllocates)) return;
  for (const Operand& operand : call.operands) {
    const at::Tensor& tensor = operand.tensor;
    if (!operand.is_written) continue;
    const bool unnoticed =
        call.op().has(kFused) && tensor.requires_grad() && version_of(tensor) == operand.version;
    const bool maybe_through_data = !tensor.requires_grad() && tensor.storage().use_count() > 1;
    if (!unnoticed && !maybe_through_data) continue;
    const auto [begin, end] = bytes_of(tensor);
    last_.erase(storage_of(tensor));
    last_.emplace(storage_of(tensor), QuietWrite{weak_storage_of(tensor), call.first_write,
                                                 unnoticed ? nullptr : counter_of(tensor), begin, end});
    latest_ = call.first_write;
  }
  if (last_.size() < sweep_at_) return;
  erase_where(last_, [](const QuietWrite& write) { return write.storage.expired(); });
  sweep_at_ = 64 + 2 * last_.size();
}

void InPlaceWrites::check_reads(const Call& call, const Forward& forward,
                                c10::ArrayRef<StorageId> gradients) {
  if (latest_ < forward.end) return;
  for (const Operand& operand : call.operands) {
    const StorageId storage = storage_of(operand.tensor);
    const auto found = last_.find(storage);
    if (found == last_.end() || !operand.is_read || std::ranges::count(gradients, storage) != 0) continue;
    const QuietWrite& write = found->second;
    const auto [begin, end] = bytes_of(operand.tensor);
    if (write.write < forward.end || write.counter == counter_of(operand.tensor)) continue;
    if (write.begin < end && begin < write.end)
      report_silent(operand.tensor, forward, write.counter != nullptr);
  }
}

}  // namespace culprit::probes::adapter
