// Copies within the device, to it and from it.

#include <ATen/ops/from_blob.h>
#include <torch/library.h>

#include "host.h"
#include "launch.h"
#include "pinned.h"
#include "process.h"
#include "streams.h"

namespace sim {
namespace {

/// Only a block of pinned memory can be reached while the host goes on.
bool is_pinned_block(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.is_non_overlapping_and_dense() && hold_pinned(tensor.const_data_ptr());
}

at::Tensor laid_out_as(const at::Tensor& like, std::vector<char>& bytes) {
  return at::from_blob(bytes.data(), like.sizes(), like.strides(), like.options());
}

void download_later(const at::Tensor& to, const at::Tensor& from, Work& work) {
  auto* destination = static_cast<char*>(to.mutable_data_ptr());
  Download download{hold_pinned(destination), destination, std::vector<char>(to.nbytes())};
  laid_out_as(to, download.bytes).copy_(from);
  work.downloads.push_back(std::move(download));
}

void upload_pinned(const at::Tensor& to, const at::Tensor& from) {
  std::vector<char> bytes = read_pinned(static_cast<const char*>(from.const_data_ptr()), from.nbytes());
  to.copy_(laid_out_as(from, bytes));
}

at::Tensor& copy(at::Tensor& self, const at::Tensor& source, bool non_blocking) {
  refuse_bad_fork();
  if (self.is_same(source) || self.numel() == 0) return self;
  TORCH_CHECK_NOT_IMPLEMENTED(!source.is_meta(), "Cannot copy out of meta tensor; no data!");
  if (self.is_meta()) return self;

  const InsideKernel inside;
  const bool crosses_bus = self.is_cpu() || source.is_cpu();
  const bool is_late = non_blocking && is_pinned_block(self);
  const bool is_plain_memcpy =
      self.dtype() == source.dtype() && self.is_non_overlapping_and_dense() &&
      (self.strides() == source.strides() || (self.is_contiguous() && source.is_contiguous()));

  // The wait comes first, so that a spoiled device writes nothing to the host.
  const bool blocks = crosses_bus && (self.is_cpu() ? !is_late : !non_blocking);
  if (blocks) wait_for_stream();

  Work work{.launches = crosses_bus && !is_plain_memcpy ? 2 : 1};
  if (is_on_device(source)) work.add_read(source);
  if (is_on_device(self)) work.add_write(self);
  launch(std::move(work), [to = host_view(self), from = host_view(source), is_late](Work& work) {
    const InsideKernel inside;
    if (is_late) {
      download_later(to, from, work);
    } else if (is_pinned_block(from)) {
      upload_pinned(to, from);
    } else {
      to.copy_(from);
    }
  });
  if (blocks) finish_stream();
  return self;
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) { library.impl("copy_", copy); }

}  // namespace
}  // namespace sim
