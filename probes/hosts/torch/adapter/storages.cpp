#include "storages.h"

namespace culprit::probes::adapter {

Storages::Entry* Storages::find(Handle storage) {
  const auto found = entries_.find(storage);
  return found != entries_.end() ? &found->second : nullptr;
}

Storages::Entry& Storages::of(const at::Tensor& tensor) {
  Entry* known = find(storage_of(tensor));
  return known != nullptr
             ? *known
             : entries_.emplace(storage_of(tensor), Entry{weak_storage_of(tensor)}).first->second;
}

TensorInfo Storages::info_of(const at::Tensor& tensor) {
  const auto version = static_cast<std::uint32_t>(version_of(tensor));
  return {.last_write = &of(tensor).last_write,
          .storage = storage_of(tensor),
          .shape = {tensor.sizes().data(), tensor.sizes().size()},
          .version_before = version,
          .version = version,
          .is_floating = tensor.is_floating_point(),
          .needs_gradient = tensor.requires_grad()};
}

void Storages::sweep() {
  if (entries_.size() < sweep_at_) return;
  std::erase_if(entries_, [](const auto& entry) { return entry.second.pin.expired(); });
  // Soon, since pins of the dead split the free memory that the next tensors would reuse.
  sweep_at_ = entries_.size() + entries_.size() / 8 + 4;
}

}  // namespace culprit::probes::adapter
