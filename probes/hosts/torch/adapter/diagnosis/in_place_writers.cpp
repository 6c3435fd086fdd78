// Finds the write behind a conflict, in the history.
#include <sstream>

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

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
