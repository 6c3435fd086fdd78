#include "in_place.h"

#include <c10/util/flat_hash_map.h>

#include <bit>

#include "history.h"
#include "incident.h"

namespace culprit::adapter::in_place {
namespace {

constexpr const char* kConflict = "inplace-conflict";

struct QuietWrite {
  WeakStorage storage;
  Moment moment;
  const void* counter;  ///< The version counter that it bumped, if any.
  const char *begin, *end;
};

struct QuietWrites {
  ska::flat_hash_map<StorageId, QuietWrite> last;
  Moment latest = -1;
  std::size_t sweep_at = 64;
};

QuietWrites& quiet = *new QuietWrites;

/// PyTorch gives a counter no public identity, but its handle is one pointer.
const void* counter_of(const at::Tensor& tensor) {
  static_assert(sizeof(c10::VariableVersion) == sizeof(void*));
  const void* counter = nullptr;
  std::memcpy(&counter, &tensor.unsafeGetTensorImpl()->version_counter(), sizeof counter);
  return counter;
}

/// The bytes of a tensor. With gaps between its elements it has no such span, and gets its first element's.
std::pair<const char*, const char*> bytes_of(const at::Tensor& tensor) {
  const char* begin =
      static_cast<const char*>(tensor.storage().data()) + tensor.storage_offset() * tensor.element_size();
  return {begin, begin + (tensor.is_non_overlapping_and_dense() ? tensor.nbytes() : 1)};
}

bool is_fused(const Site& site) { return site.op->name.starts_with("_fused_"); }

void forget_the_dead() {
  if (quiet.last.size() < quiet.sweep_at) return;
  for (auto entry = quiet.last.begin(); entry != quiet.last.end();) {
    entry = entry->second.storage.expired() ? quiet.last.erase(entry) : std::next(entry);
  }
  quiet.sweep_at = 64 + 2 * quiet.last.size();
}

/// The storages that a forward call read and made, among which are those that it saved.
ska::flat_hash_set<StorageId> touched_by(const Forward& forward) {
  ska::flat_hash_set<StorageId> touched;
  history::first_since(forward.moment, [&](const Event& event) {
    if (event.moment >= forward.end) return true;
    for (const StorageId source : history::sources_of(event)) touched.insert(source);
    touched.insert(event.storage);
    return false;
  });
  return touched;
}

void report_silent(const at::Tensor& saved, const Forward& forward, bool bumped_another_counter) {
  const Event* write = history::first_since(forward.end, [&](const Event& event) {
    return event.storage == storage_of(saved) && event.change != Change::Detached;
  });
  if (write == nullptr || !write->is_write() || !history::reaches(forward.moment)) return;
  // Backward may read what it likes; only what the forward call had in hand was saved.
  if (!forward.site.has(kCompiled) && touched_by(forward).count(write->storage) == 0) return;
  if (!is_news(key_of(kConflict, write->site))) return;

  Incident incident(kConflict, write->site, forward.site);
  incident.set_tensor(write->storage);
  incident.set("shape", saved.sizes().vec())
      .set("writer", bumped_another_counter ? "data" : "fused-optimizer");
  incident.set("saved_version", version_of(saved))
      .set("current_version", version_of(saved))
      .set("silent", true);
  incident.passes(graph::backward_site, "this backward() read the changed values");
  incident.write(key_of(kConflict, write->site));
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

/// The first write since the forward call that took a counter past the saved version. Many counters may have
/// that version, so those that the call touched, and those of the right size, go first.
const Event* find_writer(const Complaint& complaint, const Forward& forward) {
  const std::int64_t elements = c10::multiply_integers(complaint.shape);
  const ska::flat_hash_set<StorageId> storages = touched_by(forward);
  for (const auto& [touched, sized] : {std::pair(true, true), {true, false}, {false, true}}) {
    ska::flat_hash_set<StorageId> newer;  // These may have the address of one that the call has freed.
    const Event* write = history::first_since(forward.moment, [&](const Event& event) {
      if (event.change == Change::Made && event.moment >= forward.end) newer.insert(event.storage);
      return event.version_before <= complaint.saved && event.version_after > complaint.saved &&
             (event.is_write() || event.change == Change::Exchanged) && newer.count(event.storage) == 0 &&
             (!sized || event.elements == elements) && (!touched || storages.count(event.storage) != 0);
    });
    if (write != nullptr) return write;
  }
  return nullptr;
}

}  // namespace

void note_writes(const Call& call) {
  if (call.site.pass == Pass::Backward || call.op->effect == Effect::Allocates) return;
  for (const Operand& operand : call.operands) {
    const at::Tensor& tensor = operand.tensor;
    if (!operand.is_written) continue;
    const bool unnoticed =
        is_fused(call.site) && tensor.requires_grad() && version_of(tensor) == operand.version;
    const bool maybe_through_data = !tensor.requires_grad() && tensor.storage().use_count() > 1;
    if (!unnoticed && !maybe_through_data) continue;
    const auto [begin, end] = bytes_of(tensor);
    quiet.last.erase(storage_of(tensor));
    quiet.last.emplace(storage_of(tensor), QuietWrite{weak_storage_of(tensor), call.moment,
                                                      unnoticed ? nullptr : counter_of(tensor), begin, end});
    quiet.latest = call.moment;
    forget_the_dead();
  }
}

void check_reads(const Call& call, const Forward& forward, c10::ArrayRef<StorageId> gradients) {
  if (quiet.latest < forward.end) return;
  for (const Operand& operand : call.operands) {
    const StorageId storage = storage_of(operand.tensor);
    const auto found = quiet.last.find(storage);
    if (found == quiet.last.end() || !operand.is_read || std::ranges::count(gradients, storage) != 0)
      continue;
    const QuietWrite& write = found->second;
    const auto [begin, end] = bytes_of(operand.tensor);
    if (write.moment < forward.end || write.counter == counter_of(operand.tensor)) continue;
    if (write.begin < end && begin < write.end)
      report_silent(operand.tensor, forward, write.counter != nullptr);
  }
}

void explain(const std::string& message, const Forward& forward) {
  const std::optional<Complaint> complaint = parse_complaint(message);
  if (!complaint) return;
  const Event* write = find_writer(*complaint, forward);
  const Site& cause = write != nullptr ? write->site : forward.site;
  if (!is_news(key_of(kConflict, cause))) return;

  Incident incident(kConflict, cause, forward.site);
  if (write != nullptr) incident.set_tensor(write->storage);
  const char* writer = write == nullptr             ? "unknown"
                       : cause.pass == Pass::Update ? "optimizer"
                       : cause.has(kDdp)            ? "ddp-broadcast"
                                                    : "op";
  incident.set("shape", complaint->shape).set("writer", writer);
  incident.set("saved_version", complaint->saved).set("current_version", complaint->current);
  if (forward.ran_at != nullptr && forward.site.step < steps_completed) incident.set("carried", true);
  incident.passes(graph::backward_site, "PyTorch raises its error here");
  incident.write(key_of(kConflict, cause));
}

}  // namespace culprit::adapter::in_place
