#include "probes/hosts/engine/losses.h"

#include <algorithm>

namespace culprit::probes {

using namespace engine;

void LossWatcher::before_tick() {
  assignments_ = run_.interpreter().assignments(kLoss);
  scaled_.clear();
}

void LossWatcher::on_loss_scaled(const Tensor& loss, const Tensor& scaled) {
  scaled_.emplace_back(loss, scaled);
}

void LossWatcher::on_backward(std::span<const Tensor> roots, std::span<Node* const> /*order*/) {
  for (const Tensor& root : roots) {
    const auto scaled = std::ranges::find_if(scaled_, [&](const auto& pair) { return pair.second.is(root); });
    on_root(scaled == scaled_.end() ? root : scaled->first);
  }
}

const Value* LossWatcher::assigned_loss() const {
  return run_.interpreter().assignments(kLoss) != assignments_ ? run_.interpreter().find(kLoss) : nullptr;
}

std::optional<Symbol> LossWatcher::variable_holding(const Tensor& tensor) const {
  for (const auto& [name, value] : run_.interpreter().globals()) {
    if (value.is_tensor() && value.tensor().is(tensor)) return name;
  }
  return std::nullopt;
}

}  // namespace culprit::probes
