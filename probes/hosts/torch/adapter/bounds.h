// A class, index or probability that a GPU kernel would assert on.
#pragma once

#include <set>

#include "diagnosis/offender.h"

namespace culprit::probes::adapter {

/// What an op demands of the values of one operand.
struct Demand {
  at::Tensor values;
  Bounds bounds;
};

std::vector<Demand> demands_of(Assertion assertion, Arguments arguments);
/// Waits for values on a device.
bool are_met(const std::vector<Demand>& demands);

class BoundsChecks {
 public:
  explicit BoundsChecks(TorchHost& host) : host_(host) {}

  /// Before the op runs, since an assert ruins the device's context. It leaves an op on the host alone, and
  /// waits only where the trail of a bad value would be lost with the device.
  void check_on_device(const Call& call, const std::vector<Demand>& demands);
  /// After the op has raised an exception, which is how a CPU kernel asserts. True if the bounds were the
  /// reason.
  bool check_on_host(const Call& call, const std::vector<Demand>& demands);

 private:
  Offender suspect_in(const Call& call, const Demand& demand) const;
  /// False if this step has checked the same values against the same bounds, as a graph network would each
  /// layer.
  bool is_new(const Demand& demand);
  void fetch(Offender suspect, const at::Tensor& values, bool is_awaited);

  TorchHost& host_;
  std::set<std::tuple<WriteId, std::int64_t, std::int64_t, double, double, std::optional<double>>> checked_;
  WriteId checked_since_ = kNoWrite;
  bool has_asserted_ = false;  ///< What a device computes after that means nothing.
};

}  // namespace culprit::probes::adapter
