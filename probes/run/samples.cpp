#include "probes/run/samples.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/run/excerpt.h"

namespace culprit::probes {
namespace {

using namespace engine;

Dims sample_shape(const Column& column) {
  Dims shape = column.shape();
  shape.erase(0);
  return shape;
}

std::vector<double> read_samples(const Column& column, const Rows& rows) {
  std::vector<double> values(rows.size() * sample_shape(column).product());
  std::vector<std::byte> bytes(values.size() * size_of(column.dtype()));
  column.read(rows, bytes.data());
  const DType dtype = column.dtype();
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = kernels::load_element(bytes.data(), dtype, i);
  return values;
}

/// The plane of the sample that holds the datum, shrunk by leaving pixels out. No mark is lost in that.
Json preview_of(const Column& column, const Datum& datum, const IsBad& is_bad) {
  constexpr std::int64_t kSide = 64;
  const Dims shape = sample_shape(column);
  const std::int64_t height = shape[shape.size() - 2], width = shape.back();
  const std::int64_t stride = (std::max(height, width) + kSide - 1) / kSide;
  const std::vector<double> sample = read_samples(column, {datum.sample});
  const double* plane = sample.data() + (shape.size() == 3 ? datum.position[0] * height * width : 0);
  Json values = Json::array();
  std::set<std::array<std::int64_t, 2>> marked;
  for (std::int64_t y = 0; y < height; ++y) {
    for (std::int64_t x = 0; x < width; ++x) {
      if (y % stride == 0 && x % stride == 0) values.push_back(json_number(plane[y * width + x]));
      if (is_bad(plane[y * width + x])) marked.insert({y / stride, x / stride});
    }
  }
  return {{"width", (width + stride - 1) / stride},
          {"height", (height + stride - 1) / stride},
          {"values", values},
          {"marked", marked}};
}

}  // namespace

Datum datum_at(Run& run, const Element& element) {
  const Content& batch = *element.content;
  Dims position = unravel(element.offset, batch.batch_shape);
  const std::int64_t sample = run.rows_at(batch.written_at.when)[position[0]];
  position.erase(0);
  return {batch.written_at.when, *batch.column, sample, position, element.value()};
}

std::optional<Datum> find_outlier(Run& run, const Content& batch) {
  constexpr double kTimesLarger = 1000;
  const std::int64_t samples = batch.batch_shape[0], size = batch.buffer->count() / samples;
  if (samples < 2 || size == 0 || !kernels::is_floating(batch.buffer->dtype())) return std::nullopt;
  std::vector<double> peaks(samples);
  std::int64_t largest = 0;
  double most = 0;
  for (std::int64_t i = 0; i < samples * size; ++i) {
    const double magnitude = std::abs(batch.at(i));
    if (!std::isfinite(magnitude)) continue;
    peaks[i / size] = std::max(peaks[i / size], magnitude);
    if (magnitude > most) std::tie(largest, most) = std::pair(i, magnitude);
  }
  std::ranges::sort(peaks);
  if (most < kTimesLarger * std::max(peaks[(samples - 1) / 2], 1.0)) return std::nullopt;
  return datum_at(run, {&batch, largest});
}

Site site_of(const Ledger& ledger, const Datum& datum) {
  const SplitConfig& split = ledger.run.split_of(datum.when.phase).config();
  Site site = ledger.site({.where = &split.columns[datum.column].where, .when = datum.when});
  site.pass.clear();
  return site;
}

void describe_datum(Run& run, const Datum& datum, const IsBad& is_bad, Json& evidence) {
  constexpr std::int64_t kSmallestPicture = 4;
  const Split& split = run.split_of(datum.when.phase);
  const Column& column = split.column(datum.column);
  evidence["sample"] = datum.sample;
  evidence["position"] = json_dims(datum.position);
  evidence["split"] = split.config().name;
  evidence["column"] = split.config().columns[datum.column].name.text();
  if (const std::string place = column.locate(datum.sample, datum.position); !place.empty())
    evidence["location"] = place;
  const Dims shape = sample_shape(column);
  if ((shape.size() == 2 || shape.size() == 3) &&
      std::min(shape.back(), shape[shape.size() - 2]) >= kSmallestPicture) {
    evidence["preview"] = preview_of(column, datum, is_bad);
  }
}

void count_offenders(Run& run, const Datum& datum, const IsBad& is_bad, Json& evidence) {
  constexpr std::int64_t kValuesAtOnce = 1 << 16;
  const Split& split = run.split_of(datum.when.phase);
  const Column& column = split.column(datum.column);
  const std::int64_t size = sample_shape(column).product();
  std::int64_t offenders = 0;
  double smallest = HUGE_VAL, largest = -HUGE_VAL;
  const Rows saved = run.excerpt() ? run.excerpt()->samples_of(split.config()) : Rows();
  const std::int64_t samples = saved.empty() ? split.samples() : std::ssize(saved);
  for (std::int64_t first = 0; first < samples;) {
    Rows rows(std::min(kValuesAtOnce / size + 1, samples - first));
    std::iota(rows.begin(), rows.end(), first);
    if (!saved.empty()) std::copy_n(saved.begin() + first, rows.size(), rows.begin());
    first += std::ssize(rows);
    const std::vector<double> values = read_samples(column, rows);
    for (auto sample = values.begin(); sample != values.end(); sample += size) {
      const auto [low, high] = std::minmax_element(sample, sample + size);
      smallest = std::min(smallest, *low);
      largest = std::max(largest, *high);
      offenders += std::any_of(sample, sample + size, std::cref(is_bad)) ? 1 : 0;
    }
  }
  evidence["offenders"] = offenders;
  evidence["samples"] = samples;
  evidence["smallest"] = json_value(smallest);
  evidence["largest"] = json_value(largest);
}

}  // namespace culprit::probes
