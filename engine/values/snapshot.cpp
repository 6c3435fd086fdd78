#include "engine/values/snapshot.h"

#include "engine/tensor/context.h"

namespace culprit::engine {
namespace {

/// Straight to the backend, so that no observer takes it for the model's work.
void copy_buffer(const Buffer& to, const Buffer& from) {
  const auto flat = [](const Buffer& buffer) {
    return kernels::Array{buffer.data(), buffer.dtype(), {buffer.count()}, {1}};
  };
  context().backend->launch(kernels::Copy{flat(to), flat(from)});
}

}  // namespace

void Snapshot::visit(const Value& value) {
  const auto* tensor = value.get_if<Tensor>();
  const void* address = tensor ? static_cast<const void*>(tensor->impl().get()) : value.object();
  if (address == nullptr || !first_visit(address)) return;
  // `alive_` doubles as the work list, so that long chains of containers need no deep recursion.
  alive_.push_back(value);
  if (std::exchange(walking_, true)) return;
  for (; kept_ < alive_.size(); ++kept_) {
    const Value next = alive_[kept_];
    if (next.is_tensor()) {
      keep_tensor(next.tensor());
    } else {
      next.object()->keep(*this);
    }
  }
  walking_ = false;
}

void Snapshot::keep_tensor(const Tensor& tensor) {
  keep(*tensor.impl());
  if (first_visit(tensor->version.get())) keep(tensor->version->number);
  if (first_visit(tensor->storage.get())) {
    keep(tensor->storage->buffer);
    keep(tensor->storage->channels_last);
    keep_values(tensor->storage->buffer);
  }
  visit(tensor->grad);
  visit(tensor->base);
}

void Snapshot::keep_values(const std::shared_ptr<Buffer>& buffer) {
  if (!buffer->has_memory() || !first_visit(buffer.get())) return;
  const auto copy = std::make_shared<Buffer>(buffer->dtype(), buffer->count());
  copy_buffer(*copy, *buffer);
  restorers_.emplace_back([buffer, copy] { copy_buffer(*buffer, *copy); });
  keep(buffer->written_at);
  keep(buffer->bounds);
  keep(buffer->owes_zeros);
}

void Snapshot::restore() const {
  for (const auto& restorer : restorers_) restorer();
}

}  // namespace culprit::engine
