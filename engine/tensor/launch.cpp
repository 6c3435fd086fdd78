#include "engine/tensor/launch.h"

#include <algorithm>

#include "base/interrupt.h"
#include "engine/tensor/context.h"
#include "kernels/layout.h"

namespace culprit::engine {
namespace {

using kernels::Array;

/// The accesses named so far for the next launch.
thread_local std::vector<Access> pending;

Array window(const Buffer& buffer, const Dims& shape, const Dims& strides, std::int64_t offset) {
  const std::size_t skipped = buffer.has_memory() ? offset * size_of(buffer.dtype()) : 0;
  return {static_cast<std::byte*>(buffer.data()) + skipped, buffer.dtype(), shape, strides};
}

/// The tensor on its channels-last buffer, if each of its axes stays within samples, channels or pixels.
std::optional<Array> channels_last_window(const Tensor& tensor, const Storage::Planes& planes) {
  const std::int64_t size[] = {planes.samples, planes.channels, planes.pixels};
  const std::int64_t logical[] = {planes.channels * planes.pixels, planes.pixels, 1};
  const std::int64_t physical[] = {planes.channels * planes.pixels, 1, planes.channels};

  std::int64_t last[3];
  std::int64_t offset = 0;
  for (int group = 0; group < 3; ++group) {
    last[group] = tensor.offset() / logical[group] % size[group];
    offset += last[group] * physical[group];
  }
  Dims strides = tensor.strides();
  for (int axis = 0; axis < tensor.dim(); ++axis) {
    const std::int64_t stride = strides[axis];
    const int group = stride >= logical[0] ? 0 : stride >= logical[1] ? 1 : 2;
    strides[axis] = stride / logical[group] * physical[group];
    if (tensor.shape()[axis] <= 1) continue;
    last[group] += (tensor.shape()[axis] - 1) * (stride / logical[group]);
    if (stride % logical[group] != 0 || last[group] >= size[group]) return std::nullopt;
  }
  return window(tensor.buffer(), tensor.shape(), strides, offset);
}

/// No version moves, since no user can tell.
void convert_to_channels_first(Storage& storage) {
  const std::shared_ptr<Buffer> old = storage.buffer;
  if (std::ranges::any_of(pending,
                          [&](const Access& access) { return access.writes && access.buffer == old; })) {
    throw std::logic_error("a kernel writes a storage that another of its operands has to convert");
  }
  const auto [samples, channels, pixels] = *storage.channels_last;
  const Dims shape{samples, channels, pixels};
  const auto converted = std::make_shared<Buffer>(old->dtype(), old->count());
  const kernels::Copy copy{.out = window(*converted, shape, contiguous_strides(shape), 0),
                           .in = window(*old, shape, channels_last_strides(shape), 0)};
  const Scoped interrupted(pending, {{converted, copy.out, false, true}, {old, copy.in, true, false}});
  launch(copy);
  converted->written_at = old->written_at;
  storage.buffer = converted;
  storage.channels_last.reset();
}

void write_owed_zeros(const std::shared_ptr<Buffer>& buffer) {
  const kernels::Fill fill{window(*buffer, {buffer->count()}, {1}, 0), 0};
  const Scoped interrupted(pending, {{buffer, fill.out, false, true}});
  const Scoped at_creation(context().site, buffer->written_at);
  buffer->owes_zeros = false;
  launch(fill);
}

Array access(const Tensor& tensor, bool reads, bool writes) {
  if (!tensor) return {};
  Array array = physical_array(tensor);
  pending.push_back({tensor->storage->buffer, array, reads, writes});
  return array;
}

/// A shapes-only run takes floats to be finite, so that a guard such as `if loss.isnan(): continue` lets
/// the rest of the step be checked.
std::optional<kernels::Fill> assume_finite(const kernels::Kernel& kernel) {
  using enum kernels::MapOp;
  const auto* map = std::get_if<kernels::Map>(&kernel);
  if (map == nullptr || (map->op != IsNan && map->op != IsInf && map->op != IsFinite)) return std::nullopt;
  return kernels::Fill{map->out, map->op == IsFinite ? 1.0 : 0.0};
}

void launch_if_known(const kernels::Kernel& kernel, Context& run) {
  bool known = std::ranges::all_of(pending, [](const Access& access) {
    return access.buffer->has_memory() && (access.buffer->known || !access.reads);
  });
  if (known) {
    if (run.launch_observer) run.launch_observer->before_launch(kernel, pending);
    run.backend->launch(kernel);
  } else if (const auto fill = assume_finite(kernel)) {
    run.backend->launch(*fill);
    known = true;
  }
  for (const Access& access : pending) {
    if (!access.writes) continue;
    const bool replaces_all = access.array.numel() == access.buffer->count();
    access.buffer->known = known && (replaces_all || access.buffer->known);
  }
}

}  // namespace

Array physical_array(const Tensor& tensor) {
  if (!tensor) return {};
  Storage& storage = *tensor->storage;
  if (storage.buffer->owes_zeros) write_owed_zeros(storage.buffer);
  if (storage.channels_last) {
    if (const auto array = channels_last_window(tensor, *storage.channels_last)) return *array;
    convert_to_channels_first(storage);
  }
  return window(*storage.buffer, tensor.shape(), tensor.strides(), tensor.offset());
}

Array read(const Tensor& tensor) { return access(tensor, true, false); }
Array read_flipped(const Tensor& tensor, const Dims& axes) {
  read(tensor);
  Array& array = pending.back().array;
  if (array.numel() == 0 || !tensor.buffer().has_memory()) return array;
  for (const std::int64_t axis : axes) {
    array.data = narrowed(array, axis, array.shape[axis] - 1, 1).data;
    array.strides[axis] *= -1;
  }
  return array;
}
Array write(const Tensor& tensor) { return access(tensor, false, true); }
Array update(const Tensor& tensor) { return access(tensor, true, true); }

void launch(const kernels::Kernel& kernel) {
  check_interrupt();
  Context& run = context();
  if (run.shapes_only) {
    launch_if_known(kernel, run);
  } else {
    if (run.launch_observer) run.launch_observer->before_launch(kernel, pending);
    run.backend->launch(kernel);
  }
  for (const Access& access : pending) {
    if (!access.writes) continue;
    access.buffer->written_at = run.site;
    access.buffer->bounds.reset();
  }
  pending.clear();
}

void abandon_launch() { pending.clear(); }

}  // namespace culprit::engine
