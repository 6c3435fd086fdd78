// Follows a value that is out of bounds back to the op or the sample that it came from.
#pragma once

#include "batches.h"

namespace culprit::probes::adapter {

/// The first value of an operand that is out of bounds. Reporting it needs nothing from the device.
struct Offender {
  OutOfBounds event;  ///< Without the trail.
  WeakStorage storage;
  WriteId write = kNoWrite;
  Shape shape;
  std::optional<Slice> slice;
  // If a repro is wanted. The check then ends before the call does.
  const Call* call = nullptr;
  at::Tensor values;
};

void report(TorchHost& host, Offender offender);

}  // namespace culprit::probes::adapter
