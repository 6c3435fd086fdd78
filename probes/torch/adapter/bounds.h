// device-assert: a class, index or probability that a GPU kernel would assert on.
#pragma once

#include "call.h"

namespace culprit::adapter {

/// What an op demands of the values of one operand.
struct Bounds {
  at::Tensor values;
  const char* checks = "index";
  double low = 0, high = 0;
  std::optional<std::int64_t> ignored;
};

namespace bounds {

std::vector<Bounds> demanded_by(const Op& op, c10::ArrayRef<const c10::IValue> arguments);

/// Before the op runs. An assert ruins the device's context, so this queues a check that leaves its answer in
/// host memory first. It does not wait, and leaves tensors on the host alone.
void check_on_device(const Call& call, const std::vector<Bounds>& demands);

/// Reports what the checks on devices have answered so far, with no call to the device.
void poll();

/// After the op has raised an exception, which is how a CPU kernel asserts. True if the bounds were the
/// reason.
bool check_on_host(const Call& call, const std::vector<Bounds>& demands);

}  // namespace bounds
}  // namespace culprit::adapter
