// Recurrent layers are composed of cells here, but refuse what cuDNN refuses: backward after eval mode.

#include <ATen/Context.h>
#include <torch/library.h>

#include "host.h"

namespace sim {
namespace {

void run_recurrent(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const auto arguments = torch::jit::last(*stack, schema.arguments().size());
  const bool is_training = arguments[*schema.argumentIndexWithName("train")].toBool();
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
  if (is_training || !at::globalContext().userEnabledCuDNN()) return;
  for (const at::Tensor& result : tensors_in(torch::jit::last(*stack, schema.returns().size()))) {
    if (!result.requires_grad()) continue;
    result.register_hook([](const at::Tensor&) {
      TORCH_CHECK(false, "cudnn RNN backward can only be called in training mode");
    });
  }
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  for (const std::string layer : {"lstm", "gru", "rnn_tanh", "rnn_relu"}) {
    for (const char* overload : {".input", ".data"}) {
      library.impl((layer + overload).c_str(), torch::CppFunction::makeFromBoxedFunction<run_recurrent>());
    }
  }
}

}  // namespace
}  // namespace sim
