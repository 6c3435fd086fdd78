#include "offender.h"

#include "sequences.h"
#include "torch_host.h"
#include "value_trail.h"

namespace culprit::probes::adapter {
namespace {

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

/// Asks what the collator noted, in this process or in a worker.
bool find_noted_maker(TorchHost& host, const Write& loaded, OutOfBounds& event) {
  const Batch* batch = host.batches.of(&loaded);
  if (batch == nullptr) return false;
  const auto part = std::ranges::find(batch->parts, loaded.id, &Batch::Part::write);
  const auto making =
      host.program.ask<std::optional<Making>>("loaders.making_of", batch->loader, part->name, event.value);
  if (!making) return false;
  const auto& [name, low, high, is_sure, op, line, library] = *making;
  event.maker = CallSite{.line = host.sites.line_at(line),
                         .library = host.sites.line_at(library),
                         .op = &op_named(op),
                         .marks = kFetching}
                    .at_time_of(batch->site);
  event.by_collator = !is_sure;
  event.path.push_back({batch->site, "the batch comes in here"});
  return true;
}

}  // namespace

void report(TorchHost& host, Offender offender) {
  OutOfBounds& event = offender.event;
  if (!std::isfinite(event.value) &&
      host.sinks.set_off_assert(offender.storage._unsafe_get_target(), event.site))
    return;

  const ValueTrail trail = trail_of(host.history(), event.value, offender.write);
  const Write* loaded = trail.loaded != nullptr ? trail.loaded : host.batches.behind(offender.write);
  event.datum = find_datum(host, offender, loaded, trail.loaded != nullptr);
  // The data that it came from was right for an earlier step, and a model has kept it since.
  if (const Write* kept = trail.in_model;
      kept != nullptr && kept != trail.first && kept->site.step < event.site.step) {
    event.maker = kept->site;
    event.made = kept->id;
    event.datum.reset();
  } else if (const Write* first = trail.first) {
    const bool is_before_loop =
        first->site.model == nullptr && first->site.tick == 0 && first->change != Change::Loaded;
    if (!event.datum && is_before_loop && offender.slice && !event.place.empty())
      event.datum = host.batches.datum_in(*offender.slice, event.place, event.value, first->site);
    // What made the data set is no cause, unless it is its own code for each sample, or a shift by hand.
    const bool has_loader = trail.loaded != nullptr && trail.loaded->op == nullptr;
    const bool is_batched = trail.loaded != nullptr || (event.datum && loaded == nullptr);
    const bool computes = is_batched ? first->has(kAdds) : !first->has(kImports);
    const Write* maker = has_loader ? maker_in_fetch(host.history(), trail, event.value)
                         : computes ? first
                                    : nullptr;
    if (maker != nullptr) {
      event.maker = maker->site;
      event.made = maker->id;
    } else if (!has_loader || !find_noted_maker(host, *trail.loaded, event)) {
      event.source = (has_loader ? trail.loaded : first)->site;
    }
  }
  event.longest_sample = [&] { return longest_sample(host, event.site, event.bounds.high + 1); };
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
