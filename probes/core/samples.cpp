#include "probes/core/samples.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_set>

#include "probes/core/wording.h"

namespace culprit::probes {
namespace {

using IsBad = SampleEvidence::IsBad;

std::optional<Preview> preview_of(const Datum& datum, const IsBad& is_bad) {
  constexpr std::int64_t kSide = 64, kSmallestSide = 4;
  const Shape shape = datum.column->sample_shape();
  if (shape.size() != 2 && shape.size() != 3) return std::nullopt;
  const std::int64_t height = shape[shape.size() - 2], width = shape.back();
  if (std::min(height, width) < kSmallestSide) return std::nullopt;

  const std::int64_t stride = (std::max(height, width) + kSide - 1) / kSide;
  const std::vector<double> sample = datum.column->read({&datum.sample, 1});
  const double* plane = sample.data() + (shape.size() == 3 ? datum.position->front() * height * width : 0);
  Preview preview{(width + stride - 1) / stride, (height + stride - 1) / stride};
  std::set<Shape> marked;
  for (std::int64_t y = 0; y < height; ++y) {
    for (std::int64_t x = 0; x < width; ++x) {
      if (y % stride == 0 && x % stride == 0) preview.values.push_back(plane[y * width + x]);
      if (is_bad(plane[y * width + x])) marked.insert({y / stride, x / stride});
    }
  }
  preview.marked.assign(marked.begin(), marked.end());
  return preview;
}

/// False once there are too many, or one has a fraction.
bool collect_whole_numbers(std::span<const double> values, std::unordered_set<double>& found) {
  constexpr std::size_t kMostValues = 1'000'000;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (i > 0 && values[i] == values[i - 1]) continue;
    if (values[i] != std::floor(values[i])) return false;
    found.insert(values[i]);
  }
  return found.size() <= kMostValues;
}

void count_offenders(const Column& column, const IsBad& is_bad, SampleEvidence& evidence) {
  constexpr std::size_t kValuesAtOnce = 1 << 16;
  const Shape shape = column.sample_shape();
  const std::size_t size = std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies());
  const std::vector<std::int64_t> samples = column.samples();
  if (samples.empty()) return;
  std::int64_t offenders = 0;
  double smallest = HUGE_VAL, largest = -HUGE_VAL;
  std::set<std::string> distinct;  // As text, since NaN has no place in an order.
  std::unordered_set<double> whole_numbers;
  bool counts_values = true;
  for (std::span rest = samples; !rest.empty();) {
    const std::size_t count = std::min(kValuesAtOnce / size + 1, rest.size());
    const std::vector<double> values = column.read(std::exchange(rest, rest.subspan(count)).first(count));
    counts_values = counts_values && collect_whole_numbers(values, whole_numbers);
    for (auto sample = values.begin(); sample != values.end(); sample += size) {
      const auto [low, high] = std::minmax_element(sample, sample + size);
      smallest = std::min(smallest, *low);
      largest = std::max(largest, *high);
      const auto bad = std::find_if(sample, sample + size, std::cref(is_bad));
      if (bad == sample + size) continue;
      ++offenders;
      if (distinct.size() < SampleEvidence::kMostDistinct) distinct.insert(text_of(*bad));
    }
  }
  evidence.offenders = offenders;
  evidence.samples = std::ssize(samples);
  evidence.distinct = std::ssize(distinct);
  if (counts_values) evidence.values = std::ssize(whole_numbers);
  evidence.smallest = smallest;
  evidence.largest = largest;
}

}  // namespace

void SampleEvidence::describe(const Datum& datum, const IsBad& is_bad) {
  sample = datum.sample;
  position = datum.position;
  if (!datum.column) return;
  split = datum.column->split;
  if (!datum.position || !is_bad) return;
  column = datum.column->name;
  location = datum.column->locate(datum.sample, *datum.position);
  preview = preview_of(datum, is_bad);
  count_offenders(*datum.column, is_bad, *this);
}

std::string SampleEvidence::sample_text() const {
  if (!sample) return {};
  return "sample " + text_of(sample) + phrase(" of the {} split", split) + phrase(" ({})", location);
}

std::string SampleEvidence::position_text() const {
  return position && !position->empty() ? "at " + text_of(position) : "";
}

}  // namespace culprit::probes
