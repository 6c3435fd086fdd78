#include "probes/core/history.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace culprit::probes {
namespace {

constexpr std::int64_t kSourcesPerWrite = 4;
constexpr std::uint16_t kMostSources = 256;
constexpr std::size_t kMostPinned = 2048, kMostBackwards = 16;

/// The place for the item with this number, in a ring that grows until it is full.
template <class T>
T& slot(std::vector<T>& ring, std::int64_t number, std::int64_t capacity) {
  if (number == std::ssize(ring) && number < capacity) ring.emplace_back();
  return ring[number & (capacity - 1)];
}

std::int64_t rows_of(const TensorInfo& tensor) { return tensor.shape.empty() ? 0 : tensor.shape[0]; }

/// As `Variable(loss.data)` does, which is the only op to show that `.data` was taken.
bool detaches_again(const History& history, const Op& op, const TensorInfo& result) {
  const Write* made = op.has(kDetaches) ? history.at(result.write()) : nullptr;
  return made != nullptr && made->has_node();
}

/// `torch.tensor(array)` copies what it has imported.
bool is_imported(const History& history, const TensorInfo& tensor) {
  const Write* made = history.at(tensor.write());
  if (made != nullptr && made->has(kCopies) && !made->needs_gradient) made = history.source_of(*made);
  return made != nullptr && made->has(kImports);
}

}  // namespace

std::int64_t TensorInfo::elements() const {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

History::History(std::int64_t capacity) : capacity_(capacity) {
  writes_.reserve(capacity);
  sources_.reserve(capacity * kSourcesPerWrite);
}

Write& History::append(const Write& common, const TensorInfo& tensor, Change change) {
  Write& write = slot(writes_, end_, capacity_) = common;
  write.id = end_++;
  write.previous = tensor.write();
  write.storage = tensor.storage;
  write.elements = tensor.elements();
  write.rows = rows_of(tensor);
  write.rank = static_cast<std::uint8_t>(tensor.shape.size());
  write.element_size = tensor.element_size;
  write.version_before = tensor.version_before;
  write.version = tensor.version;
  write.change = change;
  write.is_floating = tensor.is_floating;
  write.needs_gradient = tensor.needs_gradient;
  write.is_on_host = tensor.is_on_host;
  if (change != Change::Viewed && change != Change::Read) *tensor.last_write = write.id;
  return write;
}

void History::record(const TensorInfo& tensor, Change change, const CallSite& site) {
  append({.call = end_, .site = site, .op = change == Change::Overwritten ? site.op : nullptr}, tensor,
         change);
}

void History::record(const OpCall& call) {
  const Op& op = *call.op;
  Write common{
      .site = call.site, .op = &op, .scalar = call.scalar.value_or(NAN), .first_source = sources_end_};
  common.gradients_enabled = call.gradients_enabled;
  if (!call.operands.empty()) common.input_rows = rows_of(call.operands[0]);
  bool reads_graph = false;
  for (const TensorInfo& operand : call.operands) {
    if (!operand.is_read || common.sources == kMostSources) continue;
    if (operand.write() == kNoWrite) record(operand, Change::Found, call.site);
    reads_graph |= operand.needs_gradient;
    common.offsets += operand.offset_digest();
    common.reads_parameter |= operand.is_parameter;
    if (operand.needs_gradient && common.sources < 16) common.graph_sources |= 1U << common.sources;
    if (operand.is_leaf && common.sources < 16) common.leaf_sources |= 1U << common.sources;
    if (common.same_shape_as < 0 &&
        (call.results.empty() || std::ranges::equal(operand.shape, call.results[0].shape))) {
      common.same_shape_as = static_cast<std::int16_t>(common.sources);
    }
    slot(sources_, sources_end_++, capacity_ * kSourcesPerWrite) = operand.write();
    ++common.sources;
  }
  common.call = end_;

  for (const TensorInfo& result : call.results) {
    // Detaching and freezing in place leave no sign that the operand needed a gradient. An import never did.
    const bool in_place =
        op.has(kDetaches | kFreezes) && op.name.ends_with('_') && !is_imported(*this, result);
    // Each result of a broadcast comes from one operand alone.
    const bool cuts_graph = (reads_graph || in_place) && !result.needs_gradient && !op.has(kBroadcasts);
    const auto alias = std::ranges::find(call.operands, result.storage, &TensorInfo::storage);
    if (alias == call.operands.end() || !alias->is_read) {
      if (alias != call.operands.end() && alias->is_written) continue;
      append(common, result, Change::Made).cuts_graph = cuts_graph;
    } else if (!alias->is_written &&
               (cuts_graph || op.has(kRegroups | kSqueezes) || detaches_again(*this, op, result))) {
      append(common, result, Change::Viewed).cuts_graph = cuts_graph;
    }
  }
  // With gradients on, an export shows by its detach().
  const bool is_reading =
      call.results.empty() && (op.has(kInspects) || (op.has(kExports) && !call.gradients_enabled));
  for (const TensorInfo& operand : call.operands) {
    if (op.has(kCollective)) {
      append(common, operand, Change::Exchanged);
    } else if (operand.is_written) {
      append(common, operand, operand.fills_storage ? Change::Overwritten : Change::PartlyWritten);
    } else if (is_reading) {
      append(common, operand, Change::Read).cuts_graph = reads_graph;
    } else if (call.results.empty() && op.has(kExports)) {
      append(common, operand, Change::Viewed);
    }
  }
}

void History::note_backward(const CallSite& site) {
  if (backwards_.size() == kMostBackwards) backwards_.erase(backwards_.begin());
  backwards_.emplace_back(end_, site);
}

const CallSite* History::backward_of(const Write& write) const {
  const auto later = std::ranges::upper_bound(backwards_, write.id, {}, &std::pair<WriteId, CallSite>::first);
  return later != backwards_.begin() ? &std::prev(later)->second : nullptr;
}

Write* History::recent(WriteId id) {
  return id >= begin() && id < end_ ? &writes_[id & (capacity_ - 1)] : nullptr;
}

void History::mark_loaded(WriteId id) {
  if (Write* write = recent(id)) write->change = Change::Loaded;
}

void History::set_range(WriteId id, double low, double high) {
  if (Write* write = recent(id)) std::tie(write->low, write->high) = std::pair(low, high);
}

void History::pin(WriteId id) {
  if (const Write* write = recent(id); write && pinned_.size() < kMostPinned) pinned_[id] = *write;
}

const Write* History::at(WriteId id) const {
  if (id >= begin() && id < end_) return &writes_[id & (capacity_ - 1)];
  const auto pinned = pinned_.find(id);
  return pinned != pinned_.end() ? &pinned->second : nullptr;
}

std::vector<WriteId> History::sources_of(const Write& write) const {
  const std::int64_t capacity = capacity_ * kSourcesPerWrite;
  if (write.first_source < sources_end_ - capacity) return {};
  std::vector<WriteId> sources(write.sources);
  for (int i = 0; i < write.sources; ++i) sources[i] = sources_[(write.first_source + i) & (capacity - 1)];
  return sources;
}

const Write* History::source_of(const Write& write, std::size_t place) const {
  const std::vector<WriteId> sources = sources_of(write);
  return place < sources.size() ? at(sources[place]) : nullptr;
}

const Write* History::first_since(WriteId id, const Test& matches) const {
  for (id = std::max(id, begin()); id < end_; ++id) {
    if (matches(*at(id))) return at(id);
  }
  return nullptr;
}

const Write* History::last_before(WriteId id, const Test& matches) const {
  while (--id >= begin()) {
    if (matches(*at(id))) return at(id);
  }
  return nullptr;
}

const Write* History::find_ancestor(WriteId from, const Test& matches, WriteId since) const {
  for (std::set<WriteId, std::greater<>> open{from}; !open.empty() && *open.begin() >= since;) {
    const Write* write = at(open.extract(open.begin()).value());
    if (write == nullptr) continue;
    if (matches(*write)) return write;
    if (write->change == Change::PartlyWritten) open.insert(write->previous);
    for (const WriteId source : sources_of(*write)) open.insert(source);
  }
  return nullptr;
}

bool History::descends_from(WriteId write, WriteId ancestor) const {
  const auto is_it = [&](const Write& each) { return each.id == ancestor; };
  return ancestor != kNoWrite && find_ancestor(write, is_it, ancestor) != nullptr;
}

bool History::descends_from(std::span<const TensorInfo> tensors, WriteId ancestor) const {
  return std::ranges::any_of(tensors,
                             [&](const TensorInfo& each) { return descends_from(each.write(), ancestor); });
}

bool History::has_ancestor(std::span<const TensorInfo> tensors, const Test& matches, WriteId since) const {
  return std::ranges::any_of(tensors, [&](const TensorInfo& each) {
    return find_ancestor(each.write(), matches, since) != nullptr;
  });
}

std::vector<const Write*> History::lineage(WriteId id) const {
  std::vector<const Write*> writes;
  while (const Write* write = at(id)) {
    writes.push_back(write);
    const bool is_copy = write->change == Change::Made && write->has(kCopies) && write->sources == 1;
    const std::vector<WriteId> sources = is_copy ? sources_of(*write) : std::vector<WriteId>();
    id = sources.empty() ? write->previous : sources[0];
  }
  return writes;
}

std::optional<CallSite> History::narrowed_at(WriteId id) const {
  std::optional<CallSite> earliest;
  for (const Write* write : lineage(id)) {
    if (write->element_size == 2 && write->change == Change::Made && write->site.line != nullptr)
      earliest = write->site;
  }
  return earliest;
}

bool History::has_run_again(const CallSite& forward) const {
  if (forward.has(kCompiled)) return true;  // Its kernels leave no writes that could deny it.
  const auto was_rerun = [&](const CallSite& old) {
    return last_before(now(), [&](const Write& write) {
             const CallSite& site = write.site;
             return site.tick > old.tick && site.pass == Pass::Forward && write.needs_gradient &&
                    site.module == old.module && (old.module != nullptr || site.line == old.line);
           }) != nullptr;
  };
  if (was_rerun(forward)) return true;
  // Arithmetic has nothing to learn, so the layer behind it counts, as the policy does for an old log_prob().
  const Write* made = last_before(now(), [&](const Write& write) {
    return write.site.tick == forward.tick && write.site.line == forward.line &&
           write.site.op == forward.op && write.has_node();
  });
  const auto is_layer = [](const Write& write) { return write.reads_parameter && write.has(kLayer); };
  const Write* layer = made != nullptr ? find_ancestor(made->id, is_layer) : nullptr;
  return layer != nullptr && was_rerun(layer->site);
}

}  // namespace culprit::probes
