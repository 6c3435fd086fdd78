// Notices weights that blow up over many steps. The op that overflows in the end is then a bystander.
#pragma once

#include <deque>

#include "incident.h"

namespace culprit::adapter {

class Growth {
 public:
  /// A parameter whose largest magnitude is now `magnitude` was updated.
  void note(StorageId parameter, double magnitude, const Site& site);

  /// Closes the round of updates that followed one backward().
  void end_round();

  bool has_diverged() const;
  const Site& update_site() const { return site_; }
  void add_to(Incident& incident) const;

 private:
  Site site_;
  StorageId largest_ = nullptr;
  double peak_ = 0;                                    ///< In this round.
  double initial_ = 0;                                 ///< The peak of the first round.
  std::deque<std::pair<std::int64_t, double>> peaks_;  ///< By step, for the last rounds.
};

}  // namespace culprit::adapter
