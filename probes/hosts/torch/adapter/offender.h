// Follows a value that is out of bounds back to the op or the sample that it came from.
#pragma once

#include "call.h"
#include "probes/core/events.h"

namespace culprit::probes::adapter {

/// The first value of an operand that is out of bounds. Reporting it needs nothing from the device.
struct Offender {
  OutOfBounds event;  ///< Without the trail.
  WeakStorage storage;
  WriteId write = kNoWrite;
  Shape shape;
  std::int64_t flat = 0;
  at::Tensor values;  ///< Only on the host.
  std::vector<NamedTensor> operands;
};

void report(TorchHost& host, Offender offender);

}  // namespace culprit::probes::adapter
