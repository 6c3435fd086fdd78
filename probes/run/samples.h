// From a value in a batch to the sample that a person can look up.
#pragma once

#include "probes/run/ledger.h"
#include "probes/run/trace.h"

namespace culprit::probes {

/// One value in a data set.
struct Datum {
  engine::Moment when;  ///< Of the step that loaded it.
  std::size_t column = 0;
  std::int64_t sample = 0;
  engine::Dims position;
  double value = 0;
};

using IsBad = std::function<bool(double)>;

/// For an element of a content that is a batch.
Datum datum_at(engine::Run& run, const Element& element);

/// The value of a batch that is a thousand times the size of those in its other samples, if there is one.
std::optional<Datum> find_outlier(engine::Run& run, const Content& batch);

/// The entry of the datum's column.
Site site_of(const Ledger& ledger, const Datum& datum);

/// Adds the sample, the position, where to look them up, and a picture with the bad values marked.
void describe_datum(engine::Run& run, const Datum& datum, const IsBad& is_bad, Json& evidence);

/// Adds how many samples of the datum's column hold a bad value, and the column's extent.
void count_offenders(engine::Run& run, const Datum& datum, const IsBad& is_bad, Json& evidence);

}  // namespace culprit::probes
