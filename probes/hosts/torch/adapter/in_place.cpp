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

struct Complaint {
  std::vector<std::int64_t> shape;
  long long current = 0, saved = 0;
};

/// Reads "...inplace operation: [torch.FloatTensor [8, 4]], ... is at version 1; expected version 0 instead".
std::optional<Complaint> parse_complaint(const std::string& message) {
  const std::size_t start = message.find("modified by an inplace operation: [");
  const std::size_t versions = message.find("is at version", start);
  Complaint complaint;
  if (start == std::string::npos || versions == std::string::npos ||
      std::sscanf(&message[versions], "is at version %lld; expected version %lld", &complaint.current,
                  &complaint.saved) != 2) {
    return std::nullopt;
  }
  std::istringstream sizes(message.substr(message.find(" [", message.find('[', start)) + 2));
  for (std::int64_t size = 0; sizes >> size; sizes.ignore()) complaint.shape.push_back(size);
  return complaint;
}

/// The first write from the forward call on that matches. The test is also told whether the write is to a
/// tensor that the call read or made, among which are those that it saved.
const Write* first_write_after(const History& history, const Forward& forward, const auto& matches) {
  ska::flat_hash_set<WriteId> touched;
  return history.first_since(forward.begin, [&](const Write& write) {
    if (write.id < forward.end) {
      for (const WriteId source : history.sources_of(write)) touched.insert(source);
    }
    const bool is_touched = write.id < forward.end || touched.count(write.previous) != 0;
    if (is_touched) touched.insert(write.id);
    return (write.is_in_place() || write.change == Change::Exchanged) && matches(write, is_touched);
  });
}

/// The first write that took a counter past the saved version. Many counters may have that version, so those
/// that the call touched, and those of the right size, go first.
const Write* find_writer(const History& history, const Complaint& complaint, const Forward& forward) {
  const std::int64_t elements = c10::multiply_integers(complaint.shape);
  for (const auto& wanted : {std::pair(true, true), {true, false}, {false, true}}) {
    const Write* found = first_write_after(history, forward, [&](const Write& write, bool is_touched) {
      return write.version_before <= complaint.saved && write.version > complaint.saved &&
             (is_touched || !wanted.first) && (write.elements == elements || !wanted.second);
    });
    if (found != nullptr) return found;
  }
  return nullptr;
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

void InPlaceWrites::report_silent(const at::Tensor& saved, const Forward& forward,
                                  bool bumped_another_counter) {
  if (!host_.history().reaches(forward.begin)) return;
  // Backward may read what it likes; only what the forward call had in hand was saved.
  const Write* write = first_write_after(host_.history(), forward, [&](const Write& each, bool is_touched) {
    return each.id >= forward.end && each.storage == storage_of(saved) &&
           (is_touched || forward.site.has(kCompiled));
  });
  if (write == nullptr || !write->is_in_place()) return;
  host_.debugger.emit(SavedTensorChanged{.saver = forward.site,
                                         .backward = host_.graph.backward,
                                         .writer = write->site,
                                         .storage = write->storage,
                                         .shape = saved.sizes().vec(),
                                         .saved_version = version_of(saved),
                                         .current_version = version_of(saved),
                                         .by_fused_kernel = !bumped_another_counter});
}

void InPlaceWrites::explain(const std::string& message, const Forward& forward,
                            const std::vector<at::Tensor>& roots) {
  const std::optional<Complaint> complaint = parse_complaint(message);
  if (!complaint) return;
  const Write* write = find_writer(host_.history(), *complaint, forward);
  host_.debugger.emit(
      SavedTensorChanged{.saver = forward.site,
                         .backward = host_.graph.backward,
                         .writer = write != nullptr ? std::optional(write->site) : std::nullopt,
                         .bridge = host_.graph.bridge_to(forward.node, roots),
                         .storage = write != nullptr ? write->storage : nullptr,
                         .shape = complaint->shape,
                         .saved_version = complaint->saved,
                         .current_version = complaint->current});
}

}  // namespace culprit::probes::adapter
