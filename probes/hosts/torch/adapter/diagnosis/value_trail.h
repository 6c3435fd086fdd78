// Follows one whole number back through the ops that only moved it.
#pragma once

#include "probes/core/history.h"

namespace culprit::probes::adapter {

struct ValueTrail {
  const Write* first = nullptr;   ///< The earliest that held the value.
  const Write* second = nullptr;  ///< The one that took it from there.
  const Write* loaded = nullptr;  ///< The batch that held it.
  /// The last that a model made of it, in the earliest step in which one did.
  const Write* in_model = nullptr;
};

/// A NaN stands for any value.
ValueTrail trail_of(const History& history, double value, WriteId last);

/// The write of a data set's or a collator's own code that computed the value or filled it in. Null if that
/// code only passed it on.
const Write* maker_in_fetch(const History& history, const ValueTrail& trail, double value);

}  // namespace culprit::probes::adapter
