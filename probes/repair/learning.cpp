#include "probes/repair/learning.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <regex>

namespace culprit::probes {
namespace {

constexpr std::size_t kFewestLosses = 16;
/// Shares of a loss's first value. It falls clearly by more than the one, and stands still below the other.
constexpr double kClearFall = 0.25, kLeastFall = 0.02;

/// An edit may renumber a Sequential, or move a model into a wrapper or another variable.
std::string kind_of(const std::string& parameter) {
  static const std::regex changeable(R"(^[^.]*\.|\b(module|_orig_mod)\b|[^A-Za-z])");
  return std::regex_replace(parameter, changeable, "");
}

std::optional<std::string> stopped_parameter(const std::set<std::string>& before,
                                             const std::set<std::string>& after) {
  std::multiset<std::string> renamed;
  for (const std::string& name : after) {
    if (!before.contains(name)) renamed.insert(kind_of(name));
  }
  for (const std::string& name : before) {
    if (!after.contains(name) && !renamed.extract(kind_of(name))) return name;
  }
  return std::nullopt;
}

/// The means of a loss's first and last quarters.
struct Trend {
  double first = 0, last = 0;

  bool falls_by(double share) const { return first - last > share * std::abs(first); }
};

const Curve* loss_in(const Report& report, const std::string& phase) {
  const auto curves = report.curves.find(phase);
  return curves != report.curves.end() && curves->second.contains("loss") ? &curves->second.at("loss")
                                                                          : nullptr;
}

std::optional<Trend> trend_of(const Report& report, const std::string& phase) {
  const Curve* curve = loss_in(report, phase);
  if (curve == nullptr) return std::nullopt;
  std::vector<double> losses = curve->values;
  std::erase_if(losses, [](double loss) { return !std::isfinite(loss); });
  if (losses.size() < kFewestLosses) return std::nullopt;
  const std::ptrdiff_t quarter = std::ssize(losses) / 4;
  return Trend{std::reduce(losses.begin(), losses.begin() + quarter) / quarter,
               std::reduce(losses.end() - quarter, losses.end()) / quarter};
}

}  // namespace

std::string lost_learning(const Report& before, const Report& after) {
  if (const auto name = stopped_parameter(before.learning, after.learning))
    return fmt::format("`{}` no longer learns", *name);
  // A run that died in its first step has learned nothing to compare with.
  const auto is_zero_throughout = [&](const auto& phase) {
    const Curve* loss = loss_in(after, phase.first);
    return loss != nullptr && !loss->values.empty() &&
           std::ranges::count(loss->values, 0) == std::ssize(loss->values);
  };
  if (after.learning.empty() && std::ranges::any_of(after.curves, is_zero_throughout))
    return "the loss is 0 throughout, and nothing learns";
  for (const auto& [phase, curves] : before.curves) {
    const std::optional<Trend> was = trend_of(before, phase), is = trend_of(after, phase);
    if (!was || !is || !was->falls_by(kClearFall) || is->falls_by(kLeastFall)) continue;
    // A loss that starts low, as with the weights that were meant to be loaded, has nowhere to fall.
    if (is->last > std::midpoint(was->first, was->last)) return "the loss no longer falls";
  }
  return {};
}

bool has_same_losses(const Report& before, const Report& after) {
  std::size_t compared = 0;
  for (const auto& [phase, curves] : before.curves) {
    const Curve *was = loss_in(before, phase), *is = loss_in(after, phase);
    if (was == nullptr || is == nullptr) continue;
    for (std::size_t i = 0; i < was->values.size(); ++i) {
      const std::int64_t step = static_cast<std::int64_t>(i) * was->stride, place = step / is->stride;
      if (step % is->stride != 0 || !std::isfinite(was->values[i])) continue;
      if (place >= std::ssize(is->values) || is->values[place] != was->values[i]) return false;
      ++compared;
    }
  }
  return compared >= kFewestLosses;
}

}  // namespace culprit::probes
