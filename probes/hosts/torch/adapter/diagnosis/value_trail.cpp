#include "value_trail.h"

#include <algorithm>

namespace culprit::probes::adapter {
namespace {

/// The last write up to `id` that can have put `value` in its storage, or null.
const Write* last_to_hold(const History& history, double value, WriteId id) {
  const Write* write = history.at(id);
  while (write != nullptr && write->change == Change::PartlyWritten && !write->may_hold(value))
    write = history.at(write->previous);
  return write != nullptr && write->change != Change::Found && write->may_hold(value) ? write : nullptr;
}

/// A blend makes the values between those that it is given, and so never the least or the greatest. Where
/// its input was not measured, those of `result` stand in.
bool survives_blend(const History& history, const Write& blend, const Write& result, double value) {
  const Write* given = history.find_ancestor(blend.id, [](const Write& write) { return !write.is_floating; });
  const Write& measured = given != nullptr && given->is_known_finite() ? *given : result;
  return value == measured.low || value == measured.high;
}

/// The write that `write` copied the value from, if it only copied it.
const Write* copied_from(const History& history, const Write& write, const Write& result, double value) {
  if (write.change == Change::Loaded && write.op == nullptr) {
    // In this process, the history goes on into the data set's own code.
    const Write* made = last_to_hold(history, value, write.previous);
    return made != nullptr && made->site.has(kFetching) ? made : nullptr;
  }
  const bool adds_nothing = write.has(kAdds) && !write.has(kNegates) && write.scalar == 0;
  // On whole numbers, a clamp or a maximum passes on what its input held.
  const bool bounds =
      !write.is_floating && write.has(kStaysInRange) && !write.has(kNegates) && write.sources == 1;
  const bool keeps = adds_nothing || bounds || (write.has(kRounds) && write.site.has(kFetching)) ||
                     (write.has(kBlends) && survives_blend(history, write, result, value));
  if (!keeps && !write.has(kCopies | kSelects)) return nullptr;
  for (const WriteId source : history.sources_of(write)) {
    const Write* earlier = last_to_hold(history, value, source);
    if (earlier != nullptr || write.has(kSelects)) return earlier;
  }
  return nullptr;
}

}  // namespace

ValueTrail trail_of(const History& history, double value, WriteId last) {
  ValueTrail trail;
  const Write* result = last_to_hold(history, value, last);
  for (const Write* write = result; write != nullptr; write = copied_from(history, *write, *result, value)) {
    trail.second = std::exchange(trail.first, write);
    if (write->site.model != nullptr && write->site.pass == Pass::Forward &&
        (trail.in_model == nullptr || write->site.step < trail.in_model->site.step)) {
      trail.in_model = write;
    }
    if (write->change == Change::Loaded && trail.loaded == nullptr) trail.loaded = write;
  }
  return trail;
}

const Write* maker_in_fetch(const History& history, const ValueTrail& trail, double value) {
  const Write *first = trail.first, *second = trail.second;
  if (first == nullptr || first->op == nullptr || !first->site.has(kFetching)) return nullptr;
  if (first->has(kImports | kFills) && first->elements == 1) {
    // `labels[mask] = -100` makes a tensor of its number, as `torch.tensor(self.labels[i])` does.
    const bool is_literal =
        second != nullptr && second->is_in_place() && second->site.line == first->site.line &&
        second->site.library == first->site.library && second->op->is_among("index_put* fill copy");
    return is_literal ? second : nullptr;
  }
  if (!first->has(kCopies | kSelects | kImports | kRounds)) {
    // Memory that is allocated may be filled from outside PyTorch.
    return first->has(kAllocates) ? nullptr : first;
  }
  const std::vector<WriteId> sources = history.sources_of(*first);
  const auto lacks_it = [&](WriteId id) {
    return history.at(id) != nullptr && !history.at(id)->may_hold(value);
  };
  return first->has(kCopies) && !sources.empty() && std::ranges::all_of(sources, lacks_it) ? first : nullptr;
}

}  // namespace culprit::probes::adapter
