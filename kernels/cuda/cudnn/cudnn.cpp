#include "kernels/cuda/cudnn/cudnn.h"

#include <fmt/core.h>

namespace culprit::kernels::cuda {

Cudnn::Cudnn(const Queue& queue) : queue_(queue) {
  check(cudnnSetStream(handle_, queue.commands.stream()));
  // Dropout between layers is the engine's own, so that it is the same on every device.
  check(cudnnSetDropoutDescriptor(no_dropout_, handle_, 0, nullptr, 0, 0));
}

void* Cudnn::workspace(std::size_t bytes) {
  const auto count = static_cast<std::int64_t>(bytes);
  if (!workspace_ || workspace_.numel() < count) {
    workspace_ = {};
    workspace_ = workspace_owner_.emplace(queue_.backend).scratch(DType::UInt8, {count});
  }
  return workspace_.data;
}

bool Cudnn::served(std::string_view work, const Array& in, Refusal refusal) {
  if (refusal.empty()) return true;
  const auto is_same = [&](const Fallback& known) { return known.work == work && known.reason == refusal; };
  if (std::ranges::none_of(fallbacks_, is_same)) {
    fallbacks_.push_back({std::string(work), fmt::format("{} {}", name_of(in.dtype), to_string(in.shape)),
                          std::string(refusal)});
  }
  return false;
}

}  // namespace culprit::kernels::cuda
