// What a data set's or a collator's code does to the values of a batch. The process that trains has no
// history of a worker, so whoever collates looks for the makers of values beyond all that it has seen.
#pragma once

#include <map>

#include "call.h"
#include "sites.h"

namespace culprit::probes::adapter {

/// A part of the batch, the least and the greatest value that an op accounts for, whether it surely made
/// them, and that op with its line and its library's. If it is not sure, it depends on the samples.
using Making =
    std::tuple<std::string, double, double, bool, std::string, std::optional<Place>, std::optional<Place>>;

class Collations {
 public:
  explicit Collations(TorchHost& host) : host_(host) {}

  /// Next to no work, once the values of a loader's batches have reached their extremes.
  std::vector<Making> makings_in(std::int64_t loader, const std::vector<NamedTensor>& parts);

 private:
  void add_makings(const NamedTensor& part, double value, std::vector<Making>& makings) const;

  TorchHost& host_;
  std::map<std::pair<std::int64_t, std::string>, Range> seen_;  ///< By loader and part.
};

}  // namespace culprit::probes::adapter
