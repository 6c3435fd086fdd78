#pragma once

#include <set>

#include "engine/run/run.h"
#include "engine/run/saved_values.h"

namespace culprit::engine {

/// A stretch of a run: the state at its start, and the samples that its steps load. A config's `resume` key
/// names one, and its columns then hold only those samples.
class Excerpt {
 public:
  /// Starts where `run` stands, and holds no tick yet.
  explicit Excerpt(Run& run);
  /// Throws InputError.
  explicit Excerpt(const std::filesystem::path& file);

  /// Takes in the tick that `run` is about to run.
  void add_tick(Run& run);
  /// Takes in a batch without running it.
  void add_batch(Run& run, const Moment& moment);
  /// Whether it starts with the run, where the config and its weights give all the state.
  bool is_from_start() const;

  void write(const std::filesystem::path& file) const;
  /// The samples that it holds of a column.
  HostArray read_column(const Split& split, std::size_t column) const;

  /// The numbers of the samples that it holds, in order.
  Rows samples_of(const SplitConfig& split) const;
  /// Makes a column that holds only those samples look like the whole one.
  std::unique_ptr<Column> spread(const SplitConfig& split, std::unique_ptr<Column> column) const;
  /// Restores the state into a run that has just been built, and returns where that stands. Ticks and
  /// completed steps count from 0 again. Throws InputError.
  Run::Cursor resume(Run& run);
  std::int64_t ticks() const;

 private:
  std::shared_ptr<Json> index_;
  NamedArrays arrays_;
  std::map<std::string, std::set<std::int64_t>> samples_;  ///< By split.
  std::deque<Location> places_;                            ///< That restored sites point to.
};

}  // namespace culprit::engine
