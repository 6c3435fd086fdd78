#include "offender.h"

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

/// The last write up to `id` that can have put `value` in its storage, or null.
const Write* last_to_hold(const History& history, double value, WriteId id) {
  const Write* write = history.at(id);
  while (write != nullptr && write->change == Change::PartlyWritten && !write->may_hold(value))
    write = history.at(write->previous);
  return write != nullptr && write->change != Change::Found && write->may_hold(value) ? write : nullptr;
}

/// The write that `write` copied the value from, if it only copied it.
const Write* copied_from(const History& history, const Write& write, double value) {
  if (write.change == Change::Loaded && write.op == nullptr) {
    // In this process, the history goes on into the data set's own code.
    const Write* made = last_to_hold(history, value, write.previous);
    return made != nullptr && made->site.has(kFetching) ? made : nullptr;
  }
  if (!write.has(kCopies | kSelects)) return nullptr;
  for (const WriteId source : history.sources_of(write)) {
    const Write* earlier = last_to_hold(history, value, source);
    if (earlier != nullptr || write.has(kSelects)) return earlier;
  }
  return nullptr;
}

struct Trail {
  const Write* first = nullptr;   ///< The earliest that held the value.
  const Write* loaded = nullptr;  ///< The batch that held it.
};

Trail trail_of(const History& history, const Offender& offender) {
  const double value = offender.event.value;
  Trail trail;
  for (const Write* write = last_to_hold(history, value, offender.write); write != nullptr;
       write = copied_from(history, *write, value)) {
    trail.first = write;
    if (write->change == Change::Loaded && trail.loaded == nullptr) trail.loaded = write;
  }
  return trail;
}

std::optional<Datum> find_datum(TorchHost& host, const Offender& offender, const Write* loaded,
                                bool holds_value) {
  const Batch* batch = host.batches.of(loaded);
  if (batch == nullptr) return std::nullopt;
  const Unobserved unobserved;
  const at::Tensor part = host.batches.part_for(*batch, loaded->id);
  if (part.defined() && holds_value) {
    // The op may have had it reshaped or shifted.
    const at::Tensor places = part.reshape(-1).eq(offender.event.value).nonzero();
    if (places.numel() != 0) return host.batches.datum_at(*batch, part, places[0].item<std::int64_t>());
  }
  if (offender.event.place.size() != offender.shape.size()) return std::nullopt;
  const std::int64_t flat = flat_index(offender.shape, offender.event.place);
  if (part.defined() && !part.is_floating_point() && part.sizes() == offender.shape)
    return host.batches.datum_at(*batch, part, flat);
  return Batches::sample_at(*batch, offender.shape, flat);
}

}  // namespace

void report(TorchHost& host, Offender offender) {
  OutOfBounds& event = offender.event;
  if (!std::isfinite(event.value) &&
      host.sinks.set_off_assert(offender.storage._unsafe_get_target(), event.site))
    return;

  const Trail trail = trail_of(host.history(), offender);
  const Write* loaded = trail.loaded != nullptr ? trail.loaded : host.batches.behind(offender.write);
  event.datum = find_datum(host, offender, loaded, trail.loaded != nullptr);
  if (const Write* first = trail.first) {
    const bool is_before_loop =
        first->site.model == nullptr && first->site.tick == 0 && first->change != Change::Loaded;
    if (!event.datum && is_before_loop && offender.slice && !event.place.empty())
      event.datum = host.batches.datum_in(*offender.slice, event.place, event.value, first->site);
    // What made the data set is no cause, unless it is its own code for each sample, or a shift by hand.
    const bool has_loader = trail.loaded != nullptr && trail.loaded->op == nullptr;
    const bool is_batched = trail.loaded != nullptr || (event.datum && loaded == nullptr);
    const bool computes = has_loader
                              ? first->site.has(kFetching) && !first->has(kCopies | kSelects | kImports)
                              : first->has(kAdds);
    if (is_batched ? computes : !first->has(kImports)) {
      event.maker = first->site;
    } else {
      event.source = (has_loader ? trail.loaded : first)->site;
    }
  }
  if (offender.call != nullptr) {
    host.repro = host.scripts.leading_to(*offender.call, offender.values, event.bounds);
    std::ranges::copy(named_operands(*offender.call), std::back_inserter(host.repro.tensors));
    if (const Batch* batch = host.batches.of(loaded))
      std::ranges::copy(batch->held(), std::back_inserter(host.repro.tensors));
  }
  host.debugger.emit(event);
  host.repro = {};
}

}  // namespace culprit::probes::adapter
