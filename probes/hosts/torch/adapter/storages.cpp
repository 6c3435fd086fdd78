#include "storages.h"

namespace culprit::probes::adapter {

Storages::Entry& Storages::add(const at::Tensor& tensor) {
  if (unused_.empty()) unused_.push_back(&entries_.emplace_back());
  Entry* entry = young_.emplace_back(unused_.back());
  unused_.pop_back();
  entry->pin = weak_storage_of(tensor);
  young_on_host_ += tensor.is_cpu() ? 1 : 0;
  return *(by_storage_[storage_of(tensor)] = entry);
}

TensorInfo Storages::info_of_new(const at::Tensor& tensor, const CallSite& site) {
  Entry& entry = of(tensor);
  const TensorInfo info = info_of(tensor, entry);
  entry.maker = {site.line, site.library, site.op, site.marks, info.needs_gradient};
  return info;
}

TensorInfo Storages::info_of(const at::Tensor& tensor, Entry& entry) {
  const auto version = static_cast<std::uint32_t>(version_of(tensor));
  return {.last_write = &entry.last_write,
          .storage = storage_of(tensor),
          .shape = {tensor.sizes().data(), tensor.sizes().size()},
          .version_before = version,
          .version = version,
          .is_floating = tensor.is_floating_point(),
          .needs_gradient = tensor.requires_grad(),
          .is_parameter = entry.is_parameter,
          .element_size = static_cast<std::uint8_t>(tensor.itemsize()),
          .strides = {tensor.strides().data(), tensor.strides().size()},
          .offset = tensor.storage_offset(),
          .is_on_host = tensor.is_cpu()};
}

bool Storages::writes_parameter(const Call& call) {
  return std::ranges::any_of(call.operands, [&](const Operand& operand) {
    return operand.is_written && (operand.is_parameter || of(operand.tensor).is_parameter);
  });
}

void Storages::sweep() {
  constexpr std::size_t kSweepsToGrowOld = 1024;
  // Soon, since pins of the dead split the free memory that the next tensors on the host would reuse.
  if (young_on_host_ < survivors_ / 8 + 4 && young_.size() < 2 * survivors_ + 4) return;
  const auto forget_if_dead = [&](Entry* entry) {
    if (!entry->pin.expired()) return false;
    by_storage_.erase(entry->pin._unsafe_get_target());
    *unused_.emplace_back(entry) = {};
    return true;
  };
  std::erase_if(young_, forget_if_dead);
  if (++sweeps_ % kSweepsToGrowOld == 0) {
    std::erase_if(old_, forget_if_dead);
    old_.insert(old_.end(), young_.begin(), young_.end());
    young_.clear();
  }
  survivors_ = young_.size();
  young_on_host_ = 0;
}

}  // namespace culprit::probes::adapter
