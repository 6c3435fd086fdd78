// A class, index or probability that a GPU kernel would assert on.
#pragma once

#include <deque>

#include "offender.h"

namespace culprit::probes::adapter {

/// What an op demands of the values of one operand.
struct Demand {
  at::Tensor values;
  Bounds bounds;
};

std::vector<Demand> demands_of(Assertion assertion, c10::ArrayRef<const c10::IValue> arguments);

class BoundsChecks {
 public:
  explicit BoundsChecks(TorchHost& host) : host_(host) {}

  /// Before the op runs. An assert ruins the device's context, so this queues a check that leaves its answer
  /// in host memory first. It does not wait, and leaves tensors on the host alone.
  void check_on_device(const Call& call, const std::vector<Demand>& demands);
  /// Reports what the checks on devices have answered so far, with no call to the device.
  void poll();
  /// After the op has raised an exception, which is how a CPU kernel asserts. True if the bounds were the
  /// reason.
  bool check_on_host(const Call& call, const std::vector<Demand>& demands);

 private:
  /// A check whose answer will appear in a row of `answers_`.
  struct Question {
    Offender offender;
    std::int64_t slot = 0;
    bool is_on_gpu = false;
  };

  Offender suspect_in(const Call& call, const Demand& demand) const;
  bool report_if_found(Offender offender, const volatile double* answer);

  TorchHost& host_;
  at::Tensor answers_;
  std::deque<Question> open_;
  std::int64_t asked_ = 0;
};

}  // namespace culprit::probes::adapter
