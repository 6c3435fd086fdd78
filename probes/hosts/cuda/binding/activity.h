#pragma once

#include "probes/hosts/cuda/subscription.h"

namespace culprit::probes::cupti {

/// While it lives, CUPTI times every kernel and the listener hears of each run.
class ActivityRecorder {
 public:
  /// Throws Unavailable.
  explicit ActivityRecorder(Listener& listener);
  ActivityRecorder(const ActivityRecorder&) = delete;
  ActivityRecorder& operator=(const ActivityRecorder&) = delete;
  ~ActivityRecorder();

  void flush();
};

}  // namespace culprit::probes::cupti
