// An overflow is seldom the fault of the op in which it happens. The cause is then an outlier in the batch,
// or the write with which some tensor began to grow.
#include "probes/rules/non_finite/evidence.h"
#include "probes/rules/non_finite/thresholds.h"

namespace culprit::probes::non_finite {
namespace {

using Series = NanTrace::Series;

const Datum* find_outlier(const std::vector<NanTrace::Peaks>& batches, std::int64_t tick) {
  for (const auto& [by_sample, largest] : batches) {
    if (largest.site.tick != tick || by_sample.size() < 2) continue;
    std::vector<double> peaks = by_sample;
    std::ranges::sort(peaks);
    if (peaks.back() >= kOutlierTimes * std::max(peaks[(peaks.size() - 1) / 2], 1.0)) return &largest;
  }
  return nullptr;
}

bool has_grown(double from, double to) {
  return std::isfinite(to) && to >= std::max(kGrownSize, kGrownTimes * from);
}

bool has_run_away(const Series& series) {
  if (series.points.empty()) return false;
  const Series::Point &first = series.points.front(), &last = series.points.back();
  // Running statistics only follow the activations.
  if (last.writer.op != nullptr && last.writer.op->has(kKeepsStatistics)) return false;
  if (last.writer.tick <= 0 && last.writer.pass != Pass::Update) return false;  // It was set up that way.
  const bool is_far = last.magnitude >= std::max(kRunawaySize, kRunawayTimes * series.initial);
  const bool is_fast = first.magnitude > 0 && has_grown(first.magnitude, last.magnitude);
  return has_grown(series.initial, last.magnitude) &&
         (is_far || (is_fast && last.writer.pass == Pass::Update));
}

const Series::Point& onset_of(const Series& series) {
  return *std::ranges::find_if(series.points,
                               [&](const auto& point) { return has_grown(series.initial, point.magnitude); });
}

/// Of the tensors that have run away, the one that did so first.
const Series* find_growth(const std::vector<Series>& lasting) {
  const auto rank = [](const Series& series) {
    const CallSite& driver = onset_of(series).writer;
    return std::tuple(driver.tick, driver.pass != Pass::Update, -series.points.back().magnitude);
  };
  const Series* earliest = nullptr;
  for (const Series& series : lasting) {
    if (has_run_away(series) && (earliest == nullptr || rank(series) < rank(*earliest))) earliest = &series;
  }
  return earliest;
}

void blame_datum(const Datum& datum, Evidence& evidence) {
  evidence.origin = Origin::Sample;
  if (datum.value) evidence.born = datum.value;
  evidence.describe(datum, [&](double value) { return !std::isfinite(value) || value == datum.value; });
}

/// Gives the cause of an overflow, unless that is the op itself.
std::optional<CallSite> blame_source_of_size(const NanTrace& trace, Evidence& evidence) {
  const NanTrace::Ancestry ancestry = trace.overflow();
  const Datum* outlier = find_outlier(ancestry.batches, trace.cause.tick);
  if (const Series* series = outlier == nullptr ? find_growth(ancestry.lasting) : nullptr) {
    const Series::Point& onset = onset_of(*series);
    evidence.origin = Origin::Growth;
    evidence.growth = Growth{series->tensor, series->initial, series->first_step};
    for (const Series::Point& point : series->points) evidence.growth->magnitudes.push_back(point.magnitude);
    evidence.lr = onset.writer.pass == Pass::Update ? onset.learning_rate : std::nullopt;
    outlier = find_outlier(ancestry.batches, onset.writer.tick);
    if (outlier == nullptr) return onset.writer;
  }
  if (outlier == nullptr) return std::nullopt;
  blame_datum(*outlier, evidence);
  return outlier->site;
}

}  // namespace

Path find_cause(const NanTrace& trace, Evidence& evidence) {
  Path path{trace.cause, trace.symptom, trace.path, trace.kernel};
  evidence.origin = trace.origin;
  evidence.sink = trace.sink;
  evidence.tensor = trace.tensor;
  evidence.born = trace.born;
  evidence.value = trace.value;
  evidence.dtype = trace.dtype;
  evidence.operands = trace.operands;
  evidence.lost_attributes = trace.lost_attributes;
  evidence.layers = trace.layers;
  if (!trace.reproduced) evidence.reproduced = false;
  if (trace.cause.pass == Pass::Update)
    std::tie(evidence.lr, evidence.eps) = std::tie(trace.learning_rate, trace.epsilon);

  if (trace.origin == Origin::Sample && trace.datum) {
    blame_datum(*trace.datum, evidence);
  } else if (const std::optional<CallSite> source =
                 trace.overflow ? blame_source_of_size(trace, evidence) : std::nullopt) {
    path.chain.insert(path.chain.begin(), {trace.cause, "the values overflow here in the end"});
    path.cause = *source;
  } else if (const std::optional<Datum> sample =
                 trace.spoiling_sample ? trace.spoiling_sample() : trace.datum) {
    evidence.describe(*sample);
  }
  return path;
}

}  // namespace culprit::probes::non_finite
