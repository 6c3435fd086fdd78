#include "history.h"

#include <c10/util/flat_hash_map.h>

#include <algorithm>

namespace culprit::adapter::history {
namespace {

/// Keeps the last `Capacity` items, and takes memory only as it fills.
template <class T, std::int64_t Capacity>
class Ring {
 public:
  Ring() { items_.reserve(Capacity); }

  void push(const T& item) {
    if (end_ < Capacity) items_.emplace_back();
    items_[end_++ % Capacity] = item;
  }
  const T& operator[](std::int64_t index) const { return items_[index % Capacity]; }
  std::int64_t begin() const { return std::max<std::int64_t>(0, end_ - Capacity); }
  std::int64_t end() const { return end_; }

 private:
  std::vector<T> items_;
  std::int64_t end_ = 0;
};

constexpr std::size_t kMaxSources = 256;
constexpr std::size_t kMaxLasting = 2048;

struct Log {
  Ring<Event, 1 << 16> events;
  Ring<StorageId, 1 << 18> sources;
  /// Labels and uninitialised weights are made once, at the start, and can do harm long after the ring has
  /// turned.
  std::vector<std::pair<Event, WeakStorage>> lasting;
};

Log& record_book = *new Log;

void append(Event event, const at::Tensor& tensor, Change change) {
  event.moment = now();
  event.change = change;
  event.storage = storage_of(tensor);
  event.memory = tensor.storage().data();
  event.elements = tensor.numel();
  event.is_integer = !tensor.is_floating_point() && tensor.scalar_type() != at::kBool;
  event.version_after = version_of(tensor);
  const bool holds_garbage = event.effect == Effect::Allocates;
  if (!holds_garbage && change != Change::Detached) event.range = range_of(tensor);
  record_book.events.push(event);

  const bool lasts = (event.is_integer || holds_garbage) && steps_completed == 0 && !event.site.outermost &&
                     event.site.pass == Pass::Forward && !event.site.has(kFetching);
  if (lasts && record_book.lasting.size() < kMaxLasting) {
    record_book.lasting.emplace_back(event, weak_storage_of(tensor));
  }
}

}  // namespace

Moment now() { return record_book.events.end(); }

void record(const Call& call) {
  const Effect effect = call.op->effect;
  Event event{
      .call = call.moment, .site = call.site, .effect = effect, .first_source = record_book.sources.end()};
  event.gradients_enabled = c10::GradMode::is_enabled();
  bool reads_graph = false;
  for (const Operand& operand : call.operands) {
    if (call.is_bookkeeping || event.source_count == kMaxSources) break;
    if (!operand.is_read || (effect == Effect::Selects && operand.argument != 0)) continue;
    reads_graph |= operand.tensor.requires_grad();
    record_book.sources.push(storage_of(operand.tensor));
    ++event.source_count;
  }
  for (const at::Tensor& result : call.results) {
    event.cuts_graph = reads_graph && !result.requires_grad();
    if (!call.is_bookkeeping) append(event, result, Change::Made);
  }
  for (const Operand& operand : call.operands) {
    event.cuts_graph = false;
    event.version_before = operand.version;
    if (effect == Effect::Collective) {
      append(event, operand.tensor, Change::Exchanged);
    } else if (effect == Effect::Detaches && reads_graph && call.site.pass == Pass::Forward) {
      event.cuts_graph = true;
      append(event, operand.tensor, Change::Detached);
    } else if (operand.is_written && (!call.is_bookkeeping || operand.tensor.requires_grad())) {
      append(event, operand.tensor,
             fills_storage(operand.tensor) ? Change::Overwritten : Change::PartlyWritten);
    }
  }
}

void record(const at::Tensor& tensor, Change change, const Site& site) {
  append({.call = now(), .site = site}, tensor, change);
}

const Event* latest(StorageId storage, Moment before) {
  for (Moment moment = before; moment-- > record_book.events.begin();) {
    if (record_book.events[moment].storage == storage) return &record_book.events[moment];
  }
  const Event* found = nullptr;
  for (const auto& [event, pin] : record_book.lasting) {
    if (event.storage == storage && event.moment < before) found = &event;
  }
  return found;
}

const Event* first_since(Moment moment, const std::function<bool(const Event&)>& matches) {
  for (moment = std::max(moment, record_book.events.begin()); moment < now(); ++moment) {
    if (matches(record_book.events[moment])) return &record_book.events[moment];
  }
  return nullptr;
}

bool reaches(Moment moment) { return moment >= record_book.events.begin(); }

std::vector<StorageId> sources_of(const Event& event) {
  std::vector<StorageId> found;
  if (event.first_source < record_book.sources.begin()) return found;
  for (std::uint32_t i = 0; i < event.source_count; ++i) {
    found.push_back(record_book.sources[event.first_source + i]);
  }
  return found;
}

const Event* find_ancestor(StorageId storage, Moment before,
                           const std::function<bool(const Event&)>& matches) {
  ska::flat_hash_set<StorageId> wanted{storage};
  for (Moment moment = before; moment-- > record_book.events.begin() && !wanted.empty();) {
    const Event& event = record_book.events[moment];
    if (wanted.count(event.storage) == 0) continue;
    if (matches(event)) return &event;
    // Before it was made, the address belonged to some other storage.
    if (event.change == Change::Made || event.change == Change::Loaded) wanted.erase(event.storage);
    for (const StorageId source : sources_of(event)) wanted.insert(source);
  }
  return nullptr;
}

}  // namespace culprit::adapter::history
