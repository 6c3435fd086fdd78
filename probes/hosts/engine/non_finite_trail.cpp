#include "probes/hosts/engine/non_finite_trail.h"

#include <algorithm>
#include <cmath>

#include "probes/hosts/engine/experiment.h"

namespace culprit::probes {
namespace {

/// Calls `visit` for each float that the written element could depend on.
void for_each_source(const KernelWrite& write, const std::function<void(const Element&)>& visit) {
  const bool elementwise = is_elementwise(write.launch->kernel);
  for (const Operand& operand : write.launch->operands) {
    if (!operand.reads || !kernels::is_floating(operand.array.dtype)) continue;
    if (elementwise) {
      visit(operand.broadcast_at(write.position));
    } else {
      operand.for_each_offset([&](std::int64_t offset) { visit({operand.before, offset}); });
    }
  }
}

/// NaN first, as it spoils a result alone. Then -inf, which is so often a mask that when it takes both
/// infinities to make a NaN, the search should end on the other.
std::vector<Element> suspects_of(const KernelWrite& write) {
  std::vector<Element> nans, lows, highs;
  for_each_source(write, [&](const Element& element) {
    const double value = element.value();
    if (!std::isfinite(value)) (std::isnan(value) ? nans : value < 0 ? lows : highs).push_back(element);
  });
  nans.insert(nans.end(), lows.begin(), lows.end());
  nans.insert(nans.end(), highs.begin(), highs.end());
  return nans;
}

/// Makes all suspects harmless, then puts them back in order until the result is spoiled again. The one
/// that tips it is the source.
std::optional<Element> find_source(const Trace& trace, const KernelWrite& write, const Element& result) {
  const std::vector<Element> suspects = suspects_of(write);
  if (suspects.empty()) return std::nullopt;
  if (std::holds_alternative<kernels::Copy>(write.launch->kernel)) return suspects.front();

  Experiment experiment(trace, *write.launch, result);
  std::size_t restored = suspects.size();
  const auto is_spoiled_with = [&](std::size_t count) {
    for (; restored > count; --restored) experiment.set(suspects[restored - 1], 1);
    for (; restored < count; ++restored) experiment.set(suspects[restored], suspects[restored].value());
    const double value = experiment.run();
    return std::isnan(result.value()) ? std::isnan(value) : std::isinf(value);
  };
  if (is_spoiled_with(0)) return std::nullopt;
  // The source is nearly always among the first few, so gallop before bisecting.
  std::size_t clean = 0, spoiled = 1;
  while (spoiled < suspects.size() && !is_spoiled_with(spoiled)) {
    clean = std::exchange(spoiled, std::min(spoiled * 8, suspects.size()));
  }
  while (spoiled - clean > 1) {
    const std::size_t middle = (clean + spoiled) / 2;
    (is_spoiled_with(middle) ? spoiled : clean) = middle;
  }
  return suspects[spoiled - 1];
}

/// Whether the kernel was handed the value as a number, which is how one comes back from `.item()`.
bool takes_number(const kernels::Kernel& kernel, double value) {
  const auto is_it = [&](double number) {
    return std::isnan(value) ? std::isnan(number) : std::isinf(number);
  };
  if (const auto* fill = std::get_if<kernels::Fill>(&kernel)) return is_it(fill->value);
  const auto* map = std::get_if<kernels::Map>(&kernel);
  return map != nullptr &&
         (is_it(map->a.scalar) || is_it(map->b.scalar) || is_it(map->c.scalar) || is_it(map->alpha));
}

}  // namespace

bool is_elementwise(const kernels::Kernel& kernel) {
  return std::holds_alternative<kernels::Map>(kernel) || std::holds_alternative<kernels::Copy>(kernel);
}

NonFiniteTrail follow_non_finite(const Trace& trace, Element harmful) {
  NonFiniteTrail trail{.first = harmful};
  for (KernelWrite write; (write = find_writer(trail.first)).launch != nullptr;) {
    trail.steps.push_back({write, trail.first.value()});
    const Element& number = write.launch->host_read;
    if (const std::optional<Element> source = find_source(trace, write, trail.first)) {
      trail.first = *source;
    } else if (number.content != nullptr && takes_number(write.launch->kernel, number.value())) {
      trail.first = number;
    } else {
      trail.is_born = true;
      break;
    }
  }
  return trail;
}

bool is_overflow(const Trace& trace, const NonFiniteTrail& trail) {
  // Above 1, so that an operand outside the domain of acos or log1p stays outside.
  constexpr double kSmall = 2;
  const KernelWrite& write = trail.steps.back().write;
  Experiment experiment(trace, *write.launch, trail.first);
  for_each_source(write, [&](const Element& element) {
    if (std::abs(element.value()) > kSmall) experiment.set(element, std::copysign(kSmall, element.value()));
  });
  return std::isfinite(experiment.run());
}

}  // namespace culprit::probes
