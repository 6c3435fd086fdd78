#include "trace.h"

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

/// Whether small operands would give a finite result. The op cannot be run again, so this goes by its domain.
bool looks_like_overflow(const Origin& origin) {
  if (origin.is_deliberate || origin.mask) return false;
  if (origin.kind != Origin::Kind::Op) return origin.kind == Origin::Kind::Compiled;
  if (!origin.operands.empty() && !origin.has_large_operand()) return false;
  const Op& op = *origin.site.op;
  if (std::isnan(origin.value)) return op.has(kLayer);
  return op.can_overflow() || op.domain == Domain::Masked;
}

bool is_initial(const CallSite& writer) { return writer.has(kConstructing) || writer.has(kLoading); }

/// The magnitudes that the history holds of a tensor, one for each round: those of its own storage if it is
/// written in place, and otherwise those of what its line made.
NanTrace::Series series_of(TorchHost& host, const Write& last, std::optional<double> learning_rate) {
  const History& history = host.history();
  NanTrace::Series series;
  for (const Write* write = &last;
       write != nullptr && std::ssize(series.points) <= NanTrace::kSeriesLength;) {
    const bool is_new_round = series.points.empty() || write->site.tick < series.points.back().writer.tick ||
                              (is_initial(write->site) && !is_initial(series.points.back().writer));
    if (is_new_round && write->is_known_finite())
      series.points.push_back({write->high, write->site, learning_rate});
    write = last.is_in_place() ? history.at(write->previous)
                               : history.last_before(write->id, [&](const Write& each) {
                                   return each.site.line == last.site.line && each.site.op == last.site.op &&
                                          each.site.pass == last.site.pass && each.change == last.change;
                                 });
  }
  if (series.points.empty()) return series;
  std::ranges::reverse(series.points);
  const Storages::Entry* entry = host.storages.find(last.storage);
  series.initial =
      entry != nullptr && std::isfinite(entry->initial) ? entry->initial : series.points.front().magnitude;
  const CallSite& first = series.points.front().writer;
  series.first_step = first.step - host.steps.first() + (is_initial(first) ? 0 : 1);
  return series;
}

std::optional<NanTrace::Peaks> peaks_of(TorchHost& host, const Write& loaded) {
  const Batch* batch = host.batches.of(&loaded);
  const at::Tensor part = batch != nullptr ? host.batches.part_for(*batch, loaded.id) : at::Tensor();
  if (!part.defined() || !is_real(part) || part.dim() == 0) return std::nullopt;
  const at::Tensor sizes = part.abs().nan_to_num(0, 0, 0).reshape({part.size(0), -1});
  const at::Tensor peaks = sizes.amax(1).cpu().to(at::kDouble);
  const std::optional<Datum> largest =
      host.batches.datum_at(*batch, part, sizes.argmax().item<std::int64_t>());
  if (!largest) return std::nullopt;
  return NanTrace::Peaks{{peaks.const_data_ptr<double>(), peaks.const_data_ptr<double>() + peaks.numel()},
                         *largest};
}

NanTrace::Ancestry ancestry_of(TorchHost& host, const Origin& origin, std::optional<double> learning_rate) {
  const History& history = host.history();
  const Unobserved unobserved;
  NanTrace::Ancestry ancestry;
  std::set<WriteId> lasting, open;
  const Write* birth = history.first_since(origin.first_write,
                                           [](const Write& write) { return write.change != Change::Found; });
  if (birth != nullptr) open.insert(birth->id);
  while (!open.empty()) {
    const Write* write = history.at(open.extract(*open.rbegin()).value());
    if (write == nullptr) continue;
    if (write->change == Change::Loaded) {
      if (auto peaks = peaks_of(host, *write)) ancestry.batches.push_back(std::move(*peaks));
    } else if (write->site.tick < origin.site.tick) {
      lasting.insert(write->id);
    } else {
      for (const WriteId source : history.sources_of(*write)) open.insert(source);
    }
  }
  // An optimizer's own ops, and a compiled region's, leave no trail.
  for (const at::Tensor& parameter : lasting.empty() ? host.parameters.alive() : std::vector<at::Tensor>()) {
    const Write* write = history.at(host.last_write(parameter));
    while (write != nullptr && write->id >= origin.first_write) write = history.at(write->previous);
    if (write != nullptr) lasting.insert(write->id);
  }
  for (const WriteId id : lasting) {
    NanTrace::Series series = series_of(host, *history.at(id), learning_rate);
    if (series.points.empty() || series.points.back().magnitude <= series.initial) continue;
    series.tensor = host.tensor_name(history.at(id)->storage);
    ancestry.lasting.push_back(std::move(series));
  }
  return ancestry;
}

}  // namespace

NanTrace trace_of(TorchHost& host, const Taint& taint, std::optional<NanTrace::Sink> sink,
                  const CallSite& symptom) {
  Origin& origin = *taint.origin;
  // Data with missing values is common, so its column is looked for only now, and kept for when the batch is
  // gone.
  if (origin.kind == Origin::Kind::Sample) {
    const at::Tensor part = host.batches.part_for(*origin.batch, origin.first_write);
    if (part.defined()) origin.datum = host.batches.datum_at(*origin.batch, part, origin.flat);
  }
  NanTrace trace{.origin = origin.kind,
                 .sink = sink,
                 .cause = origin.site,
                 .symptom = symptom,
                 .born = origin.value,
                 .datum = origin.datum};
  if (origin.is_deliberate && !origin.mask) {
    trace.origin = Origin::Kind::Literal;
  } else if (origin.kind == Origin::Kind::Op) {
    trace.dtype = dtype_name(origin.dtype);
    trace.operands = origin.operands;
  }
  if (origin.mask) trace.path.push_back({*origin.mask, "the -inf comes from here"});
  if (!sink) return trace;

  trace.value = taint.value;
  trace.tensor = sink == NanTrace::Sink::Output ? host.program.ask<std::string>("path_of", symptom.module)
                                                : host.tensor_name(taint.storage._unsafe_get_target());
  if (taint.became_nan) trace.path.push_back({*taint.became_nan, "the Inf becomes NaN here"});
  trace.learning_rate = host.program.ask<std::optional<double>>("optimizer_setting", "lr");
  trace.epsilon = host.program.ask<std::optional<double>>("optimizer_setting", "eps");
  if (looks_like_overflow(origin)) {
    trace.overflow = [&host, origin = taint.origin, rate = trace.learning_rate] {
      return ancestry_of(host, *origin, rate);
    };
  }
  return trace;
}

}  // namespace culprit::probes::adapter
