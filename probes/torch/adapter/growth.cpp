#include "growth.h"

namespace culprit::adapter {
namespace {

constexpr std::size_t kRounds = 32;
constexpr double kDivergence = 1000;

}  // namespace

void Growth::note(StorageId parameter, double magnitude, const Site& site) {
  if (!std::isfinite(magnitude) || magnitude <= peak_) return;
  peak_ = magnitude;
  largest_ = parameter;
  site_ = site;
}

void Growth::end_round() {
  if (peak_ == 0) return;
  if (peaks_.empty()) initial_ = peak_;
  if (peaks_.size() == kRounds) peaks_.pop_front();
  peaks_.emplace_back(site_.step, std::exchange(peak_, 0));
}

bool Growth::has_diverged() const {
  return !peaks_.empty() && std::max(peak_, peaks_.back().second) > kDivergence * std::max(initial_, 1.0);
}

void Growth::add_to(Incident& incident) const {
  py::dict growth;
  py::list magnitudes;
  for (const auto& [step, peak] : peaks_) magnitudes.append(peak);
  if (peak_ != 0) magnitudes.append(peak_);
  growth["initial"] = initial_;
  growth["first_step"] = peaks_.front().first;
  growth["magnitudes"] = magnitudes;
  if (const std::string name = incident.name_of(largest_); !name.empty()) growth["tensor"] = name;
  incident.set("origin", "growth").set("growth", growth);
}

}  // namespace culprit::adapter
