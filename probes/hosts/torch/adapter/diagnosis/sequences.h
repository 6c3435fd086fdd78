// The sequences that a model is running on. Positions are counted from a batch's shape, so no value leads
// from one that is too large to the sample that is too long.
#pragma once

#include "batches.h"

namespace culprit::probes::adapter {

class Sequences {
 public:
  /// Takes the batch that the site's model read last. A library's loop may have fetched others since.
  Sequences(TorchHost& host, const CallSite& site);

  /// The sample that the others were padded to, if it needs more positions than there are.
  std::optional<Datum> longest(double positions) const;
  /// Whether an op was refused because it met one of the model's tables of positions.
  std::optional<OpRefused::TooLong> too_long_for(const OpRefused& refusal) const;

 private:
  TorchHost& host_;
  const Batch* batch_ = nullptr;
  std::vector<at::Tensor> parts_;
};

}  // namespace culprit::probes::adapter
