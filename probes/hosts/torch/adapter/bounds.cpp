#include "bounds.h"

#include <cfloat>

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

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

std::vector<Demand> along(const at::Tensor& indexed, const c10::IValue& axis, const at::Tensor& index,
                          bool wraps) {
  if (!axis.isInt() || std::abs(2 * axis.toInt() + 1) >= 2 * indexed.dim()) return {};
  const auto size = static_cast<double>(indexed.size(axis.toInt()));
  return {{index, {Kind::Index, wraps ? -size : 0, size - 1}}};
}

std::vector<Demand> all_demands(Assertion assertion, Arguments arguments) {
  const at::Tensor& first = arguments[0].toTensor();
  const auto tensor = [&](int i) -> const at::Tensor& { return arguments[i].toTensor(); };
  const auto classes = static_cast<double>(extent(first, first.dim() > 1 ? 1 : 0));
  switch (assertion) {
    case Assertion::Classes: return {{tensor(1), {Kind::Class, 0, classes - 1, arguments[4].toInt()}}};
    case Assertion::MarginClasses: return {{tensor(1), {Kind::Class, 0, classes - 1}}};
    case Assertion::Table: return {{tensor(1), {Kind::Index, 0, extent(first, 0) - 1.0}}};
    case Assertion::AlongDim: return along(first, arguments[1], tensor(2), /*wraps=*/false);
    case Assertion::WrappedAlongDim:
      if (arguments[1].isTensor()) return along(first, arguments[2], tensor(1), /*wraps=*/true);
      return along(first, arguments[1], tensor(2), /*wraps=*/true);
    case Assertion::Subscripts: return subscripts(first, arguments[1]);
    case Assertion::Flat: return {{tensor(1), {Kind::Index, -1.0 * first.numel(), first.numel() - 1.0}}};
    case Assertion::OneHot:
      if (arguments[1].toInt() < 0) return {};
      return {{first, {Kind::Class, 0, arguments[1].toInt() - 1.0}}};
    case Assertion::Probabilities:
      return {{first, {Kind::Probability, 0, 1}}, {tensor(1), {Kind::Probability, 0, 1}}};
    case Assertion::Chances: return {{first, {Kind::Probability, 0, 1}}};
    case Assertion::Weights: return {{first, {Kind::Probability, 0, DBL_MAX}}};
    case Assertion::None: break;
  }
  return {};
}

bool holds(const Bounds& bounds, Range range) { return range.low >= bounds.low && range.high <= bounds.high; }

/// Looks through values on the host, which lack the axes that only repeat. False if all are within bounds.
bool find_offender(const at::Tensor& on_host, Offender& offender) {
  OutOfBounds& event = offender.event;
  if (holds(event.bounds, range_of(on_host))) return false;
  const Unobserved unobserved;
  const at::Tensor numbers = on_host.to(at::kDouble).contiguous();
  const std::span values(numbers.const_data_ptr<double>(), numbers.numel());
  const auto is_outside = [&](double value) { return !event.bounds.allows(value); };
  const auto first = std::ranges::find_if(values, is_outside);
  if (first == values.end()) return false;

  event.value = *first;
  event.place = coordinates(on_host.sizes(), first - values.begin());
  event.in_batch =
      std::ranges::count_if(values, is_outside) * (c10::multiply_integers(offender.shape) / on_host.numel());
  event.largest = event.value;
  for (const double value : values) {
    if (is_outside(value)) event.largest = std::max(*event.largest, value);
  }
  if (!std::isfinite(*event.largest)) event.largest.reset();
  if (event.bounds.high == DBL_MAX) event.bounds.high = HUGE_VAL;
  return true;
}

/// The two values that decide whether all of a demand's are within bounds. It does not wait.
at::Tensor deciding_values(const at::Tensor& values, const Bounds& bounds) {
  const Unobserved unobserved;
  if (!bounds.ignored) return extremes_of(values);
  const at::Tensor once = without_repeats(values);
  return extremes_of(once.masked_fill(once.eq(static_cast<std::int64_t>(*bounds.ignored)), bounds.low));
}

}  // namespace

std::vector<Demand> demands_of(Assertion assertion, Arguments arguments) {
  if (assertion == Assertion::None || !is_plain(arguments[0].toTensor())) return {};
  std::vector<Demand> demands = all_demands(assertion, arguments);
  std::erase_if(demands, [](const Demand& demand) {
    const bool wants_reals = demand.bounds.kind == Kind::Probability;
    return !is_plain(demand.values) || demand.values.numel() == 0 ||
           demand.values.is_floating_point() != wants_reals;
  });
  return demands;
}

bool are_met(const std::vector<Demand>& demands) {
  return std::ranges::none_of(demands, [](const Demand& demand) {
    Offender offender{.event = {.bounds = demand.bounds}, .storage = weak_storage_of(demand.values)};
    return find_offender(deciding_values(demand.values, demand.bounds).cpu(), offender);
  });
}

Offender BoundsChecks::suspect_in(const Call& call, const Demand& demand) const {
  const at::Tensor& values = demand.values;
  Offender offender{.event = {.site = call.site, .bounds = demand.bounds},
                    .storage = weak_storage_of(values),
                    .write = host_.last_write(values),
                    .shape = values.sizes().vec(),
                    .slice = Batches::slice_of(values)};
  offender.event.first_operand = host_.last_write(call.operands[0].tensor);
  offender.event.gradients_enabled = c10::GradMode::is_enabled();
  if (host_.saves_repros) std::tie(offender.call, offender.values) = std::pair(&call, values);
  return offender;
}

void BoundsChecks::fetch(Offender suspect, const at::Tensor& values, bool is_awaited) {
  const at::Tensor once = without_repeats(values);
  const bool is_small = host_.readback.has_room_for(static_cast<std::int64_t>(once.nbytes()));
  const at::Tensor fetched = is_small ? once : deciding_values(values, suspect.event.bounds);
  host_.readback.fetch(
      fetched, [this, suspect = std::move(suspect), is_small, is_awaited](const at::Tensor& on_host) mutable {
        if (has_asserted_ || !find_offender(on_host, suspect)) return;
        if (!is_small) {
          suspect.event.place.clear();
          suspect.event.in_batch.reset();
        }
        if (!is_awaited) host_.lose_device();
        report(host_, std::move(suspect));
        host_.lose_device();
        has_asserted_ = true;
      });
  if (is_awaited) host_.readback.wait();
}

bool BoundsChecks::is_new(const Demand& demand) {
  constexpr std::size_t kMostRemembered = 4096;  // After a NaN has been reported, no new tape begins.
  if (std::exchange(checked_since_, host_.tape.first_write()) != host_.tape.first_write() ||
      checked_.size() == kMostRemembered)
    checked_.clear();
  const at::Tensor& values = demand.values;
  const at::Tensor once = without_repeats(values);
  return !once.is_non_overlapping_and_dense() ||
         checked_
             .emplace(host_.last_write(values), values.storage_offset(), once.numel(), demand.bounds.low,
                      demand.bounds.high, demand.bounds.ignored)
             .second;
}

void BoundsChecks::check_on_device(const Call& call, const std::vector<Demand>& demands) {
  if (call.operands[0].tensor.is_cpu()) return;
  for (const Demand& demand : demands) {
    if (host_.has_lost_device()) return;
    const bool is_probability = demand.bounds.kind == Kind::Probability;
    if (!is_new(demand)) continue;
    Offender suspect = suspect_in(call, demand);
    if (!demand.values.is_cpu()) {
      // A probability may be NaN, whose origin takes a replay.
      fetch(std::move(suspect), demand.values,
            is_probability || host_.saves_repros || host_.monitor.is_exact());
    } else if (find_offender(without_repeats(demand.values), suspect)) {  // Subscripts may stay on the host.
      report(host_, std::move(suspect));
      host_.lose_device();
    }
  }
}

bool BoundsChecks::check_on_host(const Call& call, const std::vector<Demand>& demands) {
  return std::ranges::any_of(demands, [&](const Demand& demand) {
    Offender suspect = suspect_in(call, demand);
    if (!demand.values.is_cpu() || !find_offender(without_repeats(demand.values), suspect)) return false;
    report(host_, std::move(suspect));
    return true;
  });
}

}  // namespace culprit::probes::adapter
