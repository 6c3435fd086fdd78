#include "bounds.h"

#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <c10/core/InferenceMode.h>

#include <cfloat>

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

constexpr std::int64_t kSlots = 1024;
constexpr double kUnanswered = -0.5e300;

using Kind = Bounds::Kind;

std::int64_t extent(const at::Tensor& tensor, std::int64_t axis) {
  return tensor.dim() == 0 ? 1 : tensor.size(axis);
}

std::vector<Demand> subscripts(const at::Tensor& indexed, const c10::IValue& list) {
  std::vector<Demand> demands;
  std::int64_t axis = 0;
  for (const c10::IValue& entry : list.toListRef()) {
    const at::Tensor index = entry.isTensor() ? entry.toTensor() : at::Tensor();
    const bool is_mask = index.defined() && index.element_size() == 1;
    if (index.defined() && !is_mask && axis < indexed.dim()) {
      demands.push_back({index, {Kind::Index, -1.0 * indexed.size(axis), indexed.size(axis) - 1.0}});
    }
    axis += is_mask ? index.dim() : 1;
  }
  return demands;
}

std::vector<Demand> all_demands(Assertion assertion, c10::ArrayRef<const c10::IValue> arguments) {
  const at::Tensor& first = arguments[0].toTensor();
  const auto tensor = [&](int i) -> const at::Tensor& { return arguments[i].toTensor(); };
  switch (assertion) {
    case Assertion::Classes:
      return {
          {tensor(1), {Kind::Class, 0, extent(first, first.dim() > 1 ? 1 : 0) - 1.0, arguments[4].toInt()}}};
    case Assertion::Table: return {{tensor(1), {Kind::Index, 0, extent(first, 0) - 1.0}}};
    case Assertion::AlongDim: {
      const bool has_axis = arguments[1].isInt() && std::abs(2 * arguments[1].toInt() + 1) < 2 * first.dim();
      if (!has_axis) return {};
      return {{tensor(2), {Kind::Index, 0, first.size(arguments[1].toInt()) - 1.0}}};
    }
    case Assertion::Subscripts: return subscripts(first, arguments[1]);
    case Assertion::Flat: return {{tensor(1), {Kind::Index, -1.0 * first.numel(), first.numel() - 1.0}}};
    case Assertion::OneHot:
      if (arguments[1].toInt() < 0) return {};
      return {{first, {Kind::Class, 0, arguments[1].toInt() - 1.0}}};
    case Assertion::Probabilities:
      return {{first, {Kind::Probability, 0, 1}}, {tensor(1), {Kind::Probability, 0, 1}}};
    case Assertion::Weights: return {{first, {Kind::Probability, 0, DBL_MAX}}};
    case Assertion::None: break;
  }
  return {};
}

/// How many values are out of bounds, where the first is, and what it is: three doubles on the values'
/// device.
at::Tensor find_offenders(const Demand& demand) {
  const Unobserved unobserved;
  const at::Tensor values = demand.values.reshape(-1).to(at::kDouble);
  at::Tensor outside =
      values.ge(demand.bounds.low).logical_and_(values.le(demand.bounds.high)).logical_not_();
  if (demand.bounds.ignored) outside.logical_and_(values.ne(*demand.bounds.ignored));
  const at::Tensor first = outside.to(at::kByte).argmax(0, /*keepdim=*/true);
  return at::stack(
      {outside.sum(at::kDouble), first.to(at::kDouble).squeeze(), values.gather(0, first).squeeze()});
}

}  // namespace

std::vector<Demand> demands_of(Assertion assertion, c10::ArrayRef<const c10::IValue> arguments) {
  if (!is_plain(arguments[0].toTensor())) return {};
  std::vector<Demand> demands = all_demands(assertion, arguments);
  std::erase_if(demands, [](const Demand& demand) {
    const bool wants_reals = demand.bounds.kind == Kind::Probability;
    return !is_plain(demand.values) || demand.values.numel() == 0 ||
           demand.values.is_floating_point() != wants_reals;
  });
  return demands;
}

Offender BoundsChecks::suspect_in(const Call& call, const Demand& demand) const {
  const at::Tensor& values = demand.values;
  Offender offender{.event = {.site = call.site, .bounds = demand.bounds},
                    .storage = weak_storage_of(values),
                    .write = host_.last_write(values),
                    .shape = values.sizes().vec()};
  offender.event.first_operand = host_.last_write(call.operands[0].tensor);
  offender.event.gradients_enabled = c10::GradMode::is_enabled();
  if (values.is_cpu()) offender.values = values;
  if (host_.saves_repros) offender.operands = named_operands(call);
  return offender;
}

bool BoundsChecks::report_if_found(Offender offender, const volatile double* answer) {
  if (answer[0] == 0) return false;
  OutOfBounds& event = offender.event;
  event.in_batch = static_cast<std::int64_t>(answer[0]);
  offender.flat = static_cast<std::int64_t>(answer[1]);
  event.value = answer[2];
  event.place = coordinates(offender.shape, offender.flat);
  if (const Write* write = host_.history().at(offender.write); write != nullptr && std::isfinite(write->high))
    event.largest = write->high;
  if (event.bounds.high == DBL_MAX) event.bounds.high = HUGE_VAL;
  report(host_, std::move(offender));
  return true;
}

void BoundsChecks::check_on_device(const Call& call, const std::vector<Demand>& demands) {
  for (const Demand& demand : demands) {
    // Subscripts may stay on the host while the tensor that they index does not.
    if (on_host(demand.values) && on_host(call.operands[0].tensor)) continue;
    Offender suspect = suspect_in(call, demand);
    const Unobserved unobserved;
    if (!answers_.defined()) {
      const c10::InferenceMode writable_later(false);
      const bool pinned = !call.operands[0].tensor.is_cpu();
      answers_ = at::full({kSlots, 3}, kUnanswered, at::dtype(at::kDouble).pinned_memory(pinned));
    }
    if (std::ssize(open_) == kSlots) return;
    const std::int64_t slot = asked_++ % kSlots;
    answers_[slot].fill_(kUnanswered).copy_(find_offenders(demand), /*non_blocking=*/true);
    open_.push_back({std::move(suspect), slot, !call.operands[0].tensor.is_cpu()});
  }
}

void BoundsChecks::poll() {
  while (!open_.empty()) {
    const volatile double* answer = answers_.const_data_ptr<double>() + 3 * open_.front().slot;
    if (std::any_of(answer, answer + 3, [](double part) { return part == kUnanswered; })) return;
    Offender offender = std::move(open_.front().offender);
    host_.has_device_asserted |= answer[0] != 0 && open_.front().is_on_gpu;
    open_.pop_front();
    report_if_found(std::move(offender), answer);
  }
}

bool BoundsChecks::check_on_host(const Call& call, const std::vector<Demand>& demands) {
  return std::ranges::any_of(demands, [&](const Demand& demand) {
    return demand.values.is_cpu() &&
           report_if_found(suspect_in(call, demand), find_offenders(demand).const_data_ptr<double>());
  });
}

}  // namespace culprit::probes::adapter
