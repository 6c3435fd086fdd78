#include <algorithm>

#include "probes/hosts/engine/fault_traces.h"
#include "probes/hosts/engine/range_trail.h"
#include "probes/hosts/engine/samples.h"

namespace culprit::probes {
namespace {

/// For a value that cannot be followed to the data: its row, if only the first axis can be the batch's.
std::optional<Datum> guess_sample(EngineHost& host, const engine::RangeError& error, const Shape& place) {
  const engine::Dims& shape = error.values.shape();
  const engine::Rows rows = host.run.rows_at(error.site.when);
  if (shape.empty() || shape[0] != std::ssize(rows) || std::ranges::count(shape, shape[0]) > 1)
    return std::nullopt;
  Datum datum = sample_in(host, error.site.when, rows[place[0]]);
  datum.position = Shape(place.begin() + 1, place.end());
  return datum;
}

}  // namespace

std::optional<OutOfBounds> trace_assert(EngineHost& host, const engine::RangeError& error) {
  const auto& [kind, low, high, ignored] = error.range;
  OutOfBounds event{.site = host.sites(error.site),
                    .bounds = {static_cast<Bounds::Kind>(kind), low, high, ignored},
                    .value = error.violation.value,
                    .place = shape_of(unravel(error.violation.index, error.values.shape())),
                    .kernel = error.violation.kernel,
                    .block = error.violation.block,
                    .thread = error.violation.thread};
  const std::vector<double> values = error.values.values();
  event.largest = std::ranges::max(values);
  event.in_batch = std::ranges::count_if(values, [&](double value) { return !event.bounds.allows(value); });
  do {
    Trace trace;
    const std::optional<engine::RangeError> again =
        host.replayer.trace({error.site.when.tick}, trace, nullptr);
    if (!again || again->site.where != error.site.where) continue;
    const RangeTrail trail = follow_range_error(trace, *again);
    if (trail.non_finite) return host.debugger.hears<NonFinite>() ? std::nullopt : std::optional(event);

    if (trail.maker) event.maker = host.sites(*trail.maker);
    if (trail.datum) {
      event.datum = datum_at(host, *trail.datum);
      if (!trail.maker) event.source = event.datum->site;
    } else if (trace.operand_of(again->values).before->from_batch) {
      event.datum = guess_sample(host, *again, event.place);
    }
    for (auto site = trail.carriers.rbegin(); site != trail.carriers.rend(); ++site)
      event.path.push_back({host.sites(*site)});
    return event;
  } while (host.replayer.forget_checkpoints());
  event.reproduced = false;
  return event;
}

}  // namespace culprit::probes
