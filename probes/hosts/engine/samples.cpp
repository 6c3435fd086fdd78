#include "probes/hosts/engine/samples.h"

#include <cmath>
#include <numeric>

#include "engine/run/excerpt.h"

namespace culprit::probes {
namespace {

class SplitColumn : public Column {
 public:
  SplitColumn(EngineHost& host, const engine::Split& split, std::size_t index)
      : host_(host), split_(split), column_(split.column(index)) {
    this->split = split.config().name;
    name = split.config().columns[index].name.text();
  }

  Shape sample_shape() const override {
    const engine::Dims shape = column_.shape();
    return {shape.begin() + 1, shape.end()};
  }

  /// A run that goes on past a known error may meet it in every step, and reads the column only once.
  std::vector<std::int64_t> samples() const override {
    if (!host_.scanned_columns.insert(&column_).second) return {};
    if (const engine::Excerpt* excerpt = host_.run.excerpt()) {
      if (engine::Rows saved = excerpt->samples_of(split_.config()); !saved.empty()) return saved;
    }
    engine::Rows all(split_.samples());
    std::iota(all.begin(), all.end(), 0);
    return all;
  }

  std::vector<double> read(std::span<const std::int64_t> samples) const override {
    const engine::DType dtype = column_.dtype();
    std::vector<double> values(samples.size() * column_.shape().product() / column_.shape()[0]);
    std::vector<std::byte> bytes(values.size() * size_of(dtype));
    column_.read(samples, bytes.data());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = kernels::load_element(bytes.data(), dtype, i);
    return values;
  }

  std::string locate(std::int64_t sample, const Shape& position) const override {
    return column_.locate(sample, {position.begin(), position.end()});
  }

 private:
  EngineHost& host_;
  const engine::Split& split_;
  const engine::Column& column_;
};

Datum datum_in(EngineHost& host, const engine::Moment& when, std::size_t column, std::int64_t sample) {
  const engine::Split& split = host.run.split_of(when.phase);
  return {.site = host.sites({.where = &split.config().columns[column].where, .when = when}),
          .sample = sample,
          .column = std::make_shared<SplitColumn>(host, split, column)};
}

}  // namespace

Datum sample_in(EngineHost& host, const engine::Moment& when, std::int64_t sample) {
  return datum_in(host, when, 0, sample);
}

Datum datum_at(EngineHost& host, const Element& element) {
  const Content& batch = *element.content;
  const engine::Dims place = unravel(element.offset, batch.batch_shape);
  Datum datum =
      datum_in(host, batch.written_at.when, *batch.column, host.run.rows_at(batch.written_at.when)[place[0]]);
  datum.position = Shape(place.begin() + 1, place.end());
  datum.value = element.value();
  return datum;
}

std::optional<NanTrace::Peaks> peaks_of(EngineHost& host, const Content& batch) {
  const std::int64_t samples = batch.batch_shape[0], size = batch.buffer->count() / samples;
  if (size == 0 || !kernels::is_floating(batch.buffer->dtype())) return std::nullopt;
  std::vector<double> peaks(samples);
  std::int64_t largest = 0;
  double most = 0;
  for (std::int64_t i = 0; i < samples * size; ++i) {
    const double magnitude = std::abs(batch.at(i));
    if (!std::isfinite(magnitude)) continue;
    peaks[i / size] = std::max(peaks[i / size], magnitude);
    if (magnitude > most) std::tie(largest, most) = std::pair(i, magnitude);
  }
  return NanTrace::Peaks{peaks, datum_at(host, {&batch, largest})};
}

}  // namespace culprit::probes
