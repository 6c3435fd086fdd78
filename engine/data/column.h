#pragma once

#include <memory>
#include <span>
#include <string>

#include "engine/config/config.h"
#include "engine/data/host_array.h"

namespace culprit::engine {

/// One column of a data split. Its first axis is the sample.
class Column {
 public:
  virtual ~Column() = default;

  virtual kernels::DType dtype() const = 0;
  virtual kernels::Dims shape() const = 0;

  /// Writes the samples one after another. Throws InputError if one cannot be read.
  virtual void read(std::span<const std::int64_t> samples, std::byte* out) const = 0;

  /// Where a person would look for this value, such as "table.csv line 14, column age" or an image's
  /// path. Empty if the sample's number says it all.
  virtual std::string locate(std::int64_t /*sample*/, const kernels::Dims& /*position*/) const { return {}; }
};

std::unique_ptr<Column> column_of(HostArray values);

/// Opens the file columns of every split, as result[split][column], leaving null for a generated one.
/// Throws InputError, located at the column's entry.
std::vector<std::vector<std::unique_ptr<Column>>> open_columns(const std::vector<SplitConfig>& data);

}  // namespace culprit::engine
