#include "readback.h"

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/strides.h>

#include "program.h"

namespace culprit::probes::adapter {
namespace {

constexpr std::int64_t kSlabBytes = 8 * Readback::kMostBytes, kAlignment = 16;
/// Fills a place until its copy lands. A value that really consists of it is handed over at the next wait.
constexpr unsigned char kUnlanded = 0x80;

/// Of tensors of one dtype and device, which are dense if they are several.
at::Tensor norms_of(at::TensorList tensors, Readback::Norm norm) {
  const Unobserved unobserved;
  const bool sums = norm == Readback::Norm::Euclidean;
  const double order = sums ? 2 : HUGE_VAL;
  const auto dtype = sums && tensors[0].element_size() < 4 ? std::optional(at::kFloat) : std::nullopt;
  if (tensors.size() > 1) return at::stack(at::_foreach_norm(tensors, order, dtype));
  if (tensors[0].numel() == 1) return tensors[0];
  return at::linalg_vector_norm(without_repeats(tensors[0]), order, std::nullopt, false, dtype);
}

}  // namespace

bool Readback::Copy::has_landed() const {
  const auto* first = static_cast<const volatile unsigned char*>(on_host.const_data_ptr());
  const std::int64_t size = on_host.element_size();
  for (const volatile unsigned char* end = first + on_host.nbytes(); end != first; end -= size) {
    if (std::all_of(end - size, end, [](unsigned char byte) { return byte == kUnlanded; })) return false;
  }
  return true;
}

void Readback::fetch(const at::Tensor& values, Receiver receiver) {
  const Unobserved unobserved;
  if (!slab_) slab_ = at::empty({kSlabBytes}, at::dtype(at::kByte).pinned_memory(true)).storage();
  const auto bytes = static_cast<std::int64_t>(values.nbytes());
  if (used_ + bytes > kSlabBytes) wait();
  if (queue_.empty()) used_ = 0;

  const at::Tensor on_host =
      tensor_on(slab_, values.scalar_type(), values.sizes(), c10::contiguous_strides(values.sizes()),
                used_ / values.element_size());
  std::memset(on_host.mutable_data_ptr(), kUnlanded, bytes);
  used_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  on_host.copy_(values, /*non_blocking=*/true);
  queue_.push_back({on_host, current_stream(values.device()), std::move(receiver)});
}

void Readback::measure(const std::vector<Measured>& tensors, Norm norm,
                       std::function<void(std::size_t, double)> note) {
  struct Group {
    c10::Stream stream;
    std::vector<at::Tensor> tensors;
    std::vector<std::size_t> places;
  };
  std::vector<Group> groups;
  for (std::size_t place = 0; place < tensors.size(); ++place) {
    const at::Tensor& tensor = tensors[place].tensor;
    if (tensor.is_cpu()) {
      note(place, norm == Norm::Largest ? worst_value(tensor) : euclidean_norm(tensor));
      continue;
    }
    auto group = std::ranges::find_if(groups, [&](const Group& each) {
      return each.stream == tensors[place].stream && each.tensors[0].dtype() == tensor.dtype() &&
             each.tensors[0].is_non_overlapping_and_dense() && tensor.is_non_overlapping_and_dense() &&
             each.tensors.size() * sizeof(double) < kMostBytes;
    });
    if (group == groups.end()) group = groups.insert(group, {tensors[place].stream});
    group->tensors.push_back(tensor);
    group->places.push_back(place);
  }
  if (groups.empty()) return;
  const auto shared = std::make_shared<decltype(note)>(std::move(note));
  for (Group& group : groups) {
    const c10::StreamGuard where_they_were_written(group.stream);
    fetch(norms_of(group.tensors, norm),
          [shared, places = std::move(group.places)](const at::Tensor& on_host) {
            for (std::size_t i = 0; i < places.size(); ++i)
              (*shared)(places[i], std::abs(number_in(on_host, i)));
          });
  }
}

bool Readback::has_room_for(std::int64_t bytes) const {
  return bytes <= kMostBytes && (queue_.empty() || used_ + bytes <= kSlabBytes - 2 * kMostBytes);
}

void Readback::deliver(bool has_waited) {
  while (!queue_.empty() && (has_waited || queue_.front().has_landed())) {
    const Copy copy = std::move(queue_.front());
    queue_.pop_front();
    copy.receiver(copy.on_host);
  }
}

void Readback::wait() {
  poll();
  std::vector<c10::Stream> waited;
  for (const Copy& copy : queue_) {
    if (std::ranges::count(waited, copy.stream) != 0) continue;
    const WithoutGil without_gil;
    waited.emplace_back(copy.stream).synchronize();
  }
  deliver(/*has_waited=*/true);
}

void Readback::drain() {
  std::erase_if(queue_, [](const Copy& copy) { return !copy.has_landed(); });
  poll();
}

}  // namespace culprit::probes::adapter
