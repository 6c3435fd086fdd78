// torch.autocast("sim"), with CUDA's lists. One boxed kernel for each compiles far sooner than one for each
// op.

#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include "host.h"

namespace sim {
namespace {

using at::autocast::CastPolicy;

bool is_eligible(const at::Tensor& tensor) { return at::autocast::is_eligible(tensor, kDevice.type()); }

template <CastPolicy policy>
void autocast(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard once(c10::DispatchKey::AutocastPrivateUse1);
  const std::span arguments = std::span(*stack).last(op.schema().arguments().size());
  if (policy == CastPolicy::fp32_set_opt_dtype) {
    c10::IValue& dtype = arguments[*op.schema().argumentIndexWithName("dtype")];
    if (dtype.isNone() && is_eligible(arguments[0].toTensor())) dtype = at::kFloat;
    return op.callBoxed(stack);
  }
  at::ScalarType type =
      policy == CastPolicy::fp32 ? at::kFloat : at::autocast::get_autocast_dtype(kDevice.type());
  if (policy == CastPolicy::promote) {
    for (const at::Tensor& tensor : tensors_in(torch::jit::last(*stack, arguments.size()))) {
      type = at::autocast::prioritize(type, tensor, kDevice.type());
    }
  }
  const auto cast = [&](const at::Tensor& tensor) {
    return at::autocast::cached_cast(type, tensor, kDevice.type());
  };
  for (c10::IValue& argument : arguments) argument = map_tensors(argument, cast);
  op.callBoxed(stack);
}

void refuse_autocast(const c10::OperatorHandle&, torch::jit::Stack*) {
  TORCH_CHECK(false, "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast.");
}

#define SIM_OP_NAME(op, ...) #op __VA_OPT__("." #__VA_ARGS__),

template <CastPolicy policy>
void cast_ops(torch::Library& library, std::initializer_list<const char*> names) {
  for (const char* name : names)
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<autocast<policy>>());
}

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, library) {
  cast_ops<CastPolicy::lower_precision_fp>(library, {AT_FORALL_LOWER_PRECISION_FP(SIM_OP_NAME)});
  cast_ops<CastPolicy::fp32>(library, {AT_FORALL_FP32(SIM_OP_NAME) "norm.Scalar", "norm.ScalarOpt_dim"});
  cast_ops<CastPolicy::fp32_set_opt_dtype>(library, {AT_FORALL_FP32_SET_OPT_DTYPE(SIM_OP_NAME)});
  cast_ops<CastPolicy::promote>(library, {AT_FORALL_PROMOTE(SIM_OP_NAME)});
  library.impl("binary_cross_entropy", torch::CppFunction::makeFromBoxedFunction<refuse_autocast>());
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

}  // namespace
}  // namespace sim
