// The one kernel behind every op that computes: it shows the arguments to the CPU, and adopts the results.

#include <ATen/ops/full_like.h>
#include <torch/library.h>

#include <unordered_map>

#include "arithmetic.h"
#include "costs.h"
#include "host.h"
#include "launch.h"
#include "process.h"
#include "tensors.h"

namespace sim {
namespace {

using torch::jit::Stack;

/// Pairs each device tensor of a call with a CPU tensor on the same bytes.
class Twins {
 public:
  at::Tensor to_host(const at::Tensor& tensor) {
    if (!is_on_device(tensor)) return tensor;
    at::Tensor& host = hosts_[tensor.unsafeGetTensorImpl()];
    if (!host.defined()) {
      host = host_view(tensor);
      devices_[host.unsafeGetTensorImpl()] = tensor;
      storages_[host.storage().unsafeGetStorageImpl()] = tensor.storage();
    }
    return host;
  }

  at::Tensor to_device(const at::Tensor& host) {
    at::Tensor& tensor = devices_[host.unsafeGetTensorImpl()];
    if (!tensor.defined()) {
      c10::Storage& storage = storages_[host.storage().unsafeGetStorageImpl()];
      if (!storage) storage = adopt(host.storage());
      tensor = view_of(storage, host);
    }
    return tensor;
  }

  /// A kernel resizes an `out=` argument that does not fit.
  void follow_resizes() {
    for (const auto& [device, host] : hosts_) {
      follow_resize(device->storage());
      if (device->sizes() == host.sizes() && device->strides() == host.strides()) continue;
      device->set_sizes_and_strides(host.sizes(), host.strides(), host.storage_offset());
    }
  }

 private:
  std::unordered_map<c10::TensorImpl*, at::Tensor> hosts_, devices_;
  std::unordered_map<c10::StorageImpl*, c10::Storage> storages_;
};

/// CUDA takes only numbers, subscripts and a list's scalars from the host.
void check_devices(const c10::OperatorHandle& op, const Stack& arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& formal = op.schema().arguments()[i];
    if (arguments[i].isOptionalTensorList() || formal.name() == "scalars") continue;
    for (const at::Tensor& tensor : tensors_in(arguments[i])) {
      TORCH_CHECK(is_on_device(tensor) || (tensor.dim() == 0 && formal.alias_info() == nullptr),
                  "Expected all tensors to be on the same device, but found at least two devices, sim:0 and ",
                  tensor.device(), "! (when checking argument in method wrapper_CUDA_", name_of(op), ")");
    }
  }
}

/// The same call with every index at 0 and every probability at a half, which no assert objects to.
Stack harmless(const c10::OperatorHandle& op, Stack arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (op.schema().arguments()[i].alias_info() != nullptr) continue;
    arguments[i] = map_tensors(arguments[i], [&](const at::Tensor& tensor) {
      if (name_of(op) == "_assert_async") return at::full_like(tensor, 1);
      if (tensor.scalar_type() == at::kBool) return tensor;
      return at::full_like(tensor, tensor.is_floating_point() ? 0.5 : 0);
    });
  }
  return arguments;
}

/// An error that other values would avoid is an assert. One of shapes or types recurs, and reaches the
/// caller.
Stack compute_or_assert(const c10::OperatorHandle& op, const Stack& arguments, Work& work) {
  try {
    return compute_on_host(op, arguments);
  } catch (const std::exception&) {
    if (!can_assert(op)) throw;
  }
  work.asserts = true;
  return compute_on_host(op, harmless(op, arguments));
}

/// A replay leaves its results where the captured call left its own.
Compute replay_of(const c10::OperatorHandle& op, Stack arguments,
                  std::shared_ptr<const Stack> first_results) {
  return [=](Work& work) {
    const InsideKernel inside;
    const std::vector<at::Tensor> results = tensors_in(compute_or_assert(op, arguments, work));
    const std::vector<at::Tensor> places = tensors_in(*first_results);
    for (std::size_t i = 0; i < results.size(); ++i) places[i].copy_(results[i]);
  };
}

void run_kernel(const c10::OperatorHandle& op, Stack* stack) {
  refuse_bad_fork();
  const InsideKernel inside;
  const Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  check_devices(op, arguments);

  Twins twins;
  Stack on_host;
  for (const c10::IValue& argument : arguments) {
    if (argument.isDevice()) {
      on_host.emplace_back(c10::Device(c10::kCPU));
    } else {
      on_host.push_back(
          map_tensors(argument, [&](const at::Tensor& tensor) { return twins.to_host(tensor); }));
    }
  }

  const auto results = std::make_shared<Stack>();
  const auto first_run = [&](Work& work) {
    *results = compute_or_assert(op, on_host, work);
    twins.follow_resizes();
    for (const c10::IValue& result : *results) {
      stack->push_back(map_tensors(result, [&](const at::Tensor& host) {
        const at::Tensor tensor = twins.to_device(host);
        work.add_write(tensor);
        return tensor;
      }));
    }
  };
  launch(work_of(op, arguments), first_run, replay_of(op, on_host, results));
  if (makes_host_wait(op, arguments)) wait_for_stream();

  // Autograd leaves it to these kernels to count their writes.
  if (name_of(op).starts_with("_foreach_") && name_of(op).ends_with('_')) {
    for (const at::Tensor& tensor : tensors_in(arguments[0])) {
      if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
    }
  }
}

/// Every other op is composed of these, here as on CUDA.
bool is_kernel(const c10::OperatorHandle& op) {
  const std::string_view name = name_of(op);
  if (op.hasKernelForDispatchKey(c10::DispatchKey::CPU)) return !is_layout_op(op);
  if (op.hasTag(at::Tag::generated)) return false;
  return name.starts_with("_foreach_") || name == "convolution" || name == "convolution_backward" ||
         has_stand_in(name);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten" || !is_kernel(*op)) continue;
    library.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<run_kernel>());
  }
}

// For the ops of other libraries.
TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<run_kernel>());
}

}  // namespace
}  // namespace sim
