// Evidence on a sample of the data set, which a person can look up.
#pragma once

#include "probes/core/events.h"

namespace culprit::probes {

/// The plane of a sample that holds a bad value, shrunk by leaving pixels out. No mark is lost in that.
struct Preview {
  std::int64_t width = 0, height = 0;
  std::vector<double> values;
  std::vector<Shape> marked;

  void fields(auto&& field) {
    field("width", width, "At most 64");
    field("height", height, "At most 64");
    field("values", values, "In row-major order");
    field("marked", marked, "The bad pixels, as [y, x]");
  }
};

struct SampleEvidence {
  static constexpr std::size_t kMostDistinct = 100;

  std::optional<std::int64_t> sample;
  std::optional<Shape> position;
  std::string split, column, location;
  std::optional<Preview> preview;
  std::optional<std::int64_t> offenders, samples, distinct, values;
  std::optional<double> smallest, largest;

  void fields(auto&& field) {
    field("sample", sample, "The row in the data set");
    field("position", position, "The place within that sample");
    field("split", split, "The split that holds it");
    field("column", column, "The column that holds it");
    field("location", location, "Its line in a table, or its image's path");
    field("preview", preview, "A picture of the sample");
    field("offenders", offenders, "How many samples of the column hold a bad value");
    field("samples", samples, "How many samples were looked at");
    field("distinct", distinct, "How many different bad values they hold, counted up to 100");
    field("values", values,
          "How many different whole numbers the column holds, unless they are over a million");
    field("smallest", smallest, "The smallest value in the column");
    field("largest", largest, "The largest value in the column");
  }

  using IsBad = std::function<bool(double)>;
  /// Names the sample. With `is_bad`, it also reads the datum's whole column, if the host can.
  void describe(const Datum& datum, const IsBad& is_bad = {});

  /// "sample 37 of the train split (labels.csv:39)"
  std::string sample_text() const;
  /// "at [6, 3]"; nothing for a sample that is one value.
  std::string position_text() const;
};

}  // namespace culprit::probes
