#include "offender.h"

#include "batches.h"
#include "harm.h"

namespace culprit::adapter {
namespace {

/// The last event that can have put `value` in a storage. Sets `ruled_out` if the history shows that none
/// did.
const Event* last_to_hold(double value, StorageId storage, Moment before, bool& ruled_out) {
  const Event* event = history::latest(storage, before);
  while (event != nullptr && (event->change == Change::Detached ||
                              (event->change == Change::PartlyWritten && !event->range.holds(value)))) {
    event = history::latest(storage, event->moment);
  }
  ruled_out = event != nullptr && !event->range.holds(value);
  return ruled_out ? nullptr : event;
}

/// The event that `event` copied the value from, if it only copied it.
const Event* copied_from(const Event& event, double value) {
  bool ruled_out = false;
  if (event.change == Change::Loaded) {
    // In this process, the history goes on into the data set's own code.
    const Event* made = last_to_hold(value, event.storage, event.moment, ruled_out);
    return made != nullptr && made->site.has(kFetching) && made->memory == event.memory ? made : nullptr;
  }
  if (event.effect != Effect::Moves && event.effect != Effect::Selects) return nullptr;
  for (const StorageId source : history::sources_of(event)) {
    if (const Event* earlier = last_to_hold(value, source, event.call, ruled_out)) return earlier;
  }
  return nullptr;
}

struct Trail {
  const Event* cause = nullptr;
  const Event* loaded = nullptr;  ///< The batch that held the value itself.
};

Trail trail_of(const Offender& offender) {
  bool ruled_out = false;
  Trail trail;
  const Event* event =
      last_to_hold(offender.value, offender.storage._unsafe_get_target(), offender.moment, ruled_out);
  for (; event != nullptr; event = copied_from(*event, offender.value)) {
    trail.cause = event;
    if (event->change == Change::Loaded) trail.loaded = event;
  }
  const bool computed_in_data_set =
      trail.cause != nullptr && trail.cause->site.has(kFetching) && trail.cause->effect == Effect::Computes;
  if (trail.loaded != nullptr && !computed_in_data_set) trail.cause = trail.loaded;
  return trail;
}

/// Looks for the value in the batch itself, since the op may have had it reshaped or shifted.
std::optional<Sample> sample_holding(double value, const Batch& batch, const Event& loaded) {
  const Unobserved unobserved;
  for (const auto& [name, tensor] : batch.tensors) {
    if (storage_of(tensor) != loaded.storage || !tensor.is_cpu()) continue;
    const at::Tensor places = tensor.reshape(-1).eq(value).nonzero();
    if (places.numel() != 0) return batches::sample_at(batch, tensor.sizes(), places[0].item<std::int64_t>());
  }
  return std::nullopt;
}

std::optional<Sample> sample_of(const Offender& offender, const Trail& trail, const Batch& batch) {
  if (trail.loaded != nullptr) {
    if (auto sample = sample_holding(offender.value, batch, *trail.loaded)) return sample;
  }
  return batches::sample_at(batch, offender.shape, offender.flat);
}

void set_value(Incident& incident, const Offender& offender) {
  const Bounds& bounds = offender.bounds;
  incident.set("checks", bounds.checks).set("offenders_in_batch", offender.count);
  if (std::string_view(bounds.checks) == "probability") {
    incident.set("value", offender.value)
        .set("low", bounds.low)
        .set("high", bounds.high > 1 ? HUGE_VAL : 1.0);
  } else {
    incident.set("value", std::llround(offender.value)).set("size", std::llround(bounds.high + 1));
  }
  if (bounds.ignored) incident.set("ignore_index", *bounds.ignored);
}

}  // namespace

void report(const Offender& offender) {
  constexpr const char* kRule = "device-assert";
  const StorageId storage = offender.storage._unsafe_get_target();
  if (!std::isfinite(offender.value) && harm::set_off_assert(storage, offender.site)) return;
  const Trail trail = trail_of(offender);
  const Site& cause = trail.cause != nullptr ? trail.cause->site : offender.site;
  if (!is_news(key_of(kRule, cause))) return;

  Incident incident(kRule, cause, offender.site);
  set_value(incident, offender);
  const bool is_data =
      trail.cause == nullptr || trail.cause == trail.loaded || trail.cause->effect == Effect::Imports;
  incident.set("origin", is_data ? "data" : "op");
  const auto batch =
      trail.loaded != nullptr ? batches::of(trail.loaded) : batches::behind(storage, offender.moment);
  if (const auto sample = batch ? sample_of(offender, trail, *batch) : std::nullopt) {
    sample->add_to(incident);
  } else if (const auto place = coordinates(offender.shape, offender.flat); !place.empty()) {
    incident.set("batch_row", place[0]).set("position", std::vector(place.begin() + 1, place.end()));
  }
  incident.keep(offender.operands);
  if (batch) incident.keep(batch->tensors);
  incident.write(key_of(kRule, cause));
}

}  // namespace culprit::adapter
