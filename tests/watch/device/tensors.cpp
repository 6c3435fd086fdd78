#include "tensors.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/resize_native.h>
#include <torch/library.h>

#include <set>

#include "memory.h"

namespace sim {
namespace {

constexpr c10::DispatchKeySet kDeviceKeys(c10::DispatchKey::PrivateUse1);

/// The CPU's kernels for these touch no values, so they do for any device.
const std::set<std::string> kSharedWithCpu = {"as_strided",          "view",
                                              "_reshape_alias",      "unfold",
                                              "view_as_real",        "view_as_complex",
                                              "is_set_to",           "set_.source_Tensor",
                                              "set_.source_Storage", "set_.source_Storage_storage_offset"};
const std::set<std::string> kOwn = {"empty.memory_format", "empty_strided", "_efficientzerotensor", "resize_",
                                    "set_"};

void run_cpu_kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

at::Tensor empty(c10::IntArrayRef size, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                 std::optional<at::Device>, std::optional<bool>, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(size, device_allocator(), kDeviceKeys, c10::dtype_or_default(dtype),
                                   format);
}

at::Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride, std::optional<at::ScalarType> dtype,
                         std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(size, stride, device_allocator(), kDeviceKeys,
                                           c10::dtype_or_default(dtype));
}

at::Tensor zeros(c10::IntArrayRef size, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                 std::optional<at::Device>, std::optional<bool>) {
  return empty(size, dtype, {}, {}, {}, {}).zero_();
}

const at::Tensor& resize_tensor(const at::Tensor& self, c10::IntArrayRef size,
                                std::optional<at::MemoryFormat> format) {
  const std::size_t bytes =
      at::detail::computeStorageNbytesContiguous(size, self.itemsize(), self.storage_offset());
  if (self.sizes() != size && bytes > self.storage().nbytes()) resize(self.storage(), bytes);
  return at::native::resize_(self, size, format);
}

at::Tensor& set_to_nothing(at::Tensor& self) {
  const c10::Storage nothing(c10::Storage::use_byte_size_t(), 0, device_allocator(), /*resizable=*/true);
  return self.set_(nothing, 0, {0}, {});
}

/// Memory is never reused, so no stream needs protecting from that.
void record_stream(at::Tensor&, c10::Stream) {}

/// Lets `module.to()` move a parameter without replacing it, which PyTorch allows only for its own devices.
bool can_share_data(const at::Tensor& self, const at::Tensor& from) {
  const auto is_ordinary = [](const at::Tensor& tensor) {
    return tensor.key_set().has(c10::DispatchKey::Dense) && (tensor.is_cpu() || tensor.is_privateuseone());
  };
  return is_ordinary(self) && is_ordinary(from);
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("_has_compatible_shallow_copy_type", can_share_data);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_has_compatible_shallow_copy_type", can_share_data);
  for (const std::string& name : kSharedWithCpu) {
    library.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<run_cpu_kernel>());
  }
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("_efficientzerotensor", zeros);
  library.impl("resize_", resize_tensor);
  library.impl("set_", set_to_nothing);
  library.impl("record_stream", record_stream);
}

}  // namespace

bool is_layout_op(const c10::OperatorHandle& op) {
  const std::string name = c10::toString(op.operator_name()).substr(std::string_view("aten::").size());
  return kSharedWithCpu.contains(name) || kOwn.contains(name);
}

}  // namespace sim
