#include "bounds.h"

#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <c10/core/InferenceMode.h>

#include <cfloat>
#include <deque>

#include "offender.h"

namespace culprit::adapter::bounds {
namespace {

constexpr std::int64_t kSlots = 1024;
constexpr double kUnanswered = -0.5e300;

/// A check whose answer will appear in a row of `Checks::answers`.
struct Question {
  Offender offender;
  std::int64_t slot = 0;
};

struct Checks {
  at::Tensor answers;
  std::deque<Question> open;
  std::int64_t asked = 0;
};

Checks& checks = *new Checks;

std::int64_t extent(const at::Tensor& tensor, std::int64_t axis) {
  return tensor.dim() == 0 ? 1 : tensor.size(axis);
}

std::vector<Bounds> subscripts(const at::Tensor& indexed, const c10::IValue& list) {
  std::vector<Bounds> demands;
  std::int64_t axis = 0;
  for (const c10::IValue& entry : list.toListRef()) {
    const at::Tensor index = entry.isTensor() ? entry.toTensor() : at::Tensor();
    const bool is_mask = index.defined() && index.element_size() == 1;
    if (index.defined() && !is_mask && axis < indexed.dim()) {
      demands.push_back({index, "index", -1.0 * indexed.size(axis), indexed.size(axis) - 1.0});
    }
    axis += is_mask ? index.dim() : 1;
  }
  return demands;
}

std::vector<Bounds> all_demands(Assertion assertion, c10::ArrayRef<const c10::IValue> arguments) {
  const at::Tensor& first = arguments[0].toTensor();
  const auto tensor = [&](int i) -> const at::Tensor& { return arguments[i].toTensor(); };
  switch (assertion) {
    case Assertion::Classes:
      return {{tensor(1), "class", 0, extent(first, first.dim() > 1 ? 1 : 0) - 1.0, arguments[4].toInt()}};
    case Assertion::Table: return {{tensor(1), "index", 0, extent(first, 0) - 1.0}};
    case Assertion::AlongDim: {
      const bool has_axis = arguments[1].isInt() && std::abs(2 * arguments[1].toInt() + 1) < 2 * first.dim();
      if (!has_axis) return {};
      return {{tensor(2), "index", 0, first.size(arguments[1].toInt()) - 1.0}};
    }
    case Assertion::Subscripts: return subscripts(first, arguments[1]);
    case Assertion::Flat: return {{tensor(1), "index", -1.0 * first.numel(), first.numel() - 1.0}};
    case Assertion::OneHot:
      if (arguments[1].toInt() < 0) return {};
      return {{first, "class", 0, arguments[1].toInt() - 1.0}};
    case Assertion::Probabilities: return {{first, "probability", 0, 1}, {tensor(1), "probability", 0, 1}};
    case Assertion::Weights: return {{first, "probability", 0, DBL_MAX}};
    case Assertion::None: break;
  }
  return {};
}

/// How many values are out of bounds, where the first is, and what it is: three doubles on the values'
/// device.
at::Tensor find_offenders(const Bounds& demand) {
  const at::Tensor values = demand.values.reshape(-1).to(at::kDouble);
  at::Tensor outside = values.ge(demand.low).logical_and_(values.le(demand.high)).logical_not_();
  if (demand.ignored) outside.logical_and_(values.ne(*demand.ignored));
  const at::Tensor first = outside.to(at::kByte).argmax(0, /*keepdim=*/true);
  return at::stack(
      {outside.sum(at::kDouble), first.to(at::kDouble).squeeze(), values.gather(0, first).squeeze()});
}

Offender suspect_in(const Call& call, const Bounds& demand) {
  Offender offender{call.site, call.moment, weak_storage_of(demand.values), demand.values.sizes().vec(),
                    demand};
  offender.bounds.values.reset();
  if (saves_repros) offender.operands = named_operands(call);
  return offender;
}

bool report_if_found(Offender offender, const volatile double* answer) {
  if (answer[0] == 0) return false;
  offender.count = static_cast<std::int64_t>(answer[0]);
  offender.flat = static_cast<std::int64_t>(answer[1]);
  offender.value = answer[2];
  report(offender);
  return true;
}

}  // namespace

std::vector<Bounds> demanded_by(const Op& op, c10::ArrayRef<const c10::IValue> arguments) {
  if (op.assertion == Assertion::None || !is_plain(arguments[0].toTensor())) return {};
  std::vector<Bounds> demands = all_demands(op.assertion, arguments);
  std::erase_if(demands, [](const Bounds& demand) {
    const bool wants_reals = std::string_view(demand.checks) == "probability";
    return !is_plain(demand.values) || demand.values.numel() == 0 ||
           demand.values.is_floating_point() != wants_reals;
  });
  return demands;
}

void check_on_device(const Call& call, const std::vector<Bounds>& demands) {
  for (const Bounds& demand : demands) {
    // Subscripts may stay on the host while the tensor that they index does not.
    if (on_host(demand.values) && on_host(call.operands[0].tensor)) continue;
    const Unobserved unobserved;
    if (!checks.answers.defined()) {
      const c10::InferenceMode writable_later(false);
      const bool pinned = !call.operands[0].tensor.is_cpu();
      checks.answers = at::full({kSlots, 3}, kUnanswered, at::dtype(at::kDouble).pinned_memory(pinned));
    }
    if (std::ssize(checks.open) == kSlots) return;
    const std::int64_t slot = checks.asked++ % kSlots;
    checks.answers[slot].fill_(kUnanswered).copy_(find_offenders(demand), /*non_blocking=*/true);
    checks.open.push_back({suspect_in(call, demand), slot});
  }
}

void poll() {
  while (!checks.open.empty()) {
    const volatile double* answer = checks.answers.const_data_ptr<double>() + 3 * checks.open.front().slot;
    if (std::any_of(answer, answer + 3, [](double part) { return part == kUnanswered; })) return;
    Offender offender = std::move(checks.open.front().offender);
    checks.open.pop_front();
    report_if_found(std::move(offender), answer);
  }
}

bool check_on_host(const Call& call, const std::vector<Bounds>& demands) {
  const Unobserved unobserved;
  return std::ranges::any_of(demands, [&](const Bounds& demand) {
    return demand.values.is_cpu() &&
           report_if_found(suspect_in(call, demand), find_offenders(demand).const_data_ptr<double>());
  });
}

}  // namespace culprit::adapter::bounds
