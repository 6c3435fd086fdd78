// Lets CPU kernels work on device memory.
#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "memory.h"

namespace sim {

/// The ops in its scope stand for the inside of a kernel, so no observer, mode or autograd may see them.
class InsideKernel {
  at::DisableRecordFunctionGuard unobserved_;
  c10::impl::ForceDispatchKeyGuard keys_{
      c10::default_included_set,
      c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView};
};

inline bool is_on_device(const at::Tensor& tensor) { return tensor.defined() && tensor.is_privateuseone(); }

/// A tensor with the layout of `like`, on the device that `storage` is on.
at::Tensor view_of(c10::Storage storage, const at::Tensor& like);

/// A CPU tensor on the same bytes.
at::Tensor host_view(const at::Tensor& tensor);

/// A copy of an argument or result, with `change` applied to each defined tensor in it.
c10::IValue map_tensors(const c10::IValue& value, const std::function<at::Tensor(const at::Tensor&)>& change);

/// The defined tensors among arguments or results.
std::vector<at::Tensor> tensors_in(c10::ArrayRef<c10::IValue> values);

}  // namespace sim
