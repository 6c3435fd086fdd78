#pragma once

#include "engine/data/column.h"
#include "engine/lang/interpreter.h"

namespace culprit::engine {

using Rows = std::vector<std::int64_t>;

/// A data split, opened.
class Split {
 public:
  /// Generates the columns that are null in `columns`. Throws InputError if they differ in length.
  Split(const SplitConfig& config, std::vector<std::unique_ptr<Column>> columns, Interpreter& interpreter,
        std::uint64_t seed);

  const SplitConfig& config() const { return *config_; }
  const Column& column(std::size_t index) const { return *columns_[index]; }
  std::int64_t samples() const { return samples_; }
  std::int64_t batches() const;

  /// The samples of one batch. `shuffle_seed` decides their order, if the split is shuffled.
  Rows batch(std::int64_t index, std::uint64_t shuffle_seed);

  Tensor load(std::size_t column, const Rows& rows) const;
  /// Starts the uploads of a batch, which take() then hands out if it is asked for the same rows.
  void load_ahead(Rows rows);
  Tensor take(std::size_t column, const Rows& rows);
  /// Into a buffer that has room for exactly these rows.
  void load_into(Buffer& buffer, std::size_t column, const Rows& rows) const;

 private:
  const SplitConfig* config_;
  std::vector<std::unique_ptr<Column>> columns_;
  std::vector<bool> known_;
  std::int64_t samples_ = 0;
  Rows order_;
  std::optional<std::uint64_t> order_seed_;
  Rows rows_ahead_;
  std::vector<Tensor> ahead_;
};

/// A seed of its own for each name, so that the order of a config's keys changes nothing.
std::uint64_t derive_seed(std::uint64_t seed, std::string_view name);

}  // namespace culprit::engine
