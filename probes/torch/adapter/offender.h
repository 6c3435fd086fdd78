// Follows a value that is out of bounds back to the op or the sample that it came from.
#pragma once

#include "bounds.h"
#include "incident.h"

namespace culprit::adapter {

/// The first value of an operand that is out of bounds. Reporting it needs nothing from the device.
struct Offender {
  Site site;
  Moment moment = 0;
  WeakStorage storage;
  std::vector<std::int64_t> shape;
  Bounds bounds;
  std::int64_t count = 0, flat = 0;
  double value = 0;
  std::vector<NamedTensor> operands;
};

void report(const Offender& offender);

}  // namespace culprit::adapter
