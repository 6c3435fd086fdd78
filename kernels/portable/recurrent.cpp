#include "kernels/portable/recurrent.h"

namespace culprit::kernels::portable {
namespace {

Array as_rows(const Array& sequence) {
  return contiguous_array(sequence.data, sequence.dtype,
                          {sequence.shape[0] * sequence.shape[1], sequence.shape[2]});
}

}  // namespace

std::size_t reserve_bytes(const RnnLayer& layer) {
  const Index steps = layer.in.shape[0], gates = gate_count(layer.cell);
  const Index states = (steps + 1) * (layer.cell == RnnCell::Lstm ? 2 : 1);
  const Index slices = states + steps * (gates > 1 ? gates + 1 : 1);
  return slices * layer.in.shape[1] * layer.weight_hh.shape[1] *
         size_of(std::max(layer.in.dtype, DType::Float32));
}

void copy_or_clear(Backend& backend, const Array& out, const Array& in) {
  if (out) backend.launch(in ? Kernel(Copy{out, in}) : Fill{out, 0});
}

Array input_rows(Backend& backend, Staging& staging, const RnnLayer& layer, DType dtype) {
  if (!layer.lengths) return as_rows(staging.input(layer.in, dtype));
  const Index steps = layer.in.shape[0], batch = layer.in.shape[1];
  const Array times = staging.scratch(DType::Int64, {steps, 1});
  const Array used = staging.scratch(DType::Bool, {steps, batch}),
              masked = staging.scratch(dtype, layer.in.shape);
  backend.launch(Arange{times});
  backend.launch(Map{MapOp::Less, used, times, layer.lengths});
  backend.launch(
      Map{MapOp::Where, masked, contiguous_array(used.data, used.dtype, {steps, batch, 1}), layer.in, 0.});
  return as_rows(masked);
}

void finish_rnn_gradients(Backend& backend, const RnnBackward& kernel, const Array& grad_inputs,
                          const Array& grad_recurrent, const Array& states) {
  const DType dtype = states.dtype;
  Staging staging(backend);
  if (kernel.grad_in) {
    backend.launch(MatMul{as_rows(staging.output(kernel.grad_in, dtype)), grad_inputs,
                          staging.input(kernel.layer.weight_ih, dtype)});
  }
  if (kernel.grad_weight_ih) {
    backend.launch(MatMul{staging.output(kernel.grad_weight_ih, dtype), transposed(grad_inputs),
                          input_rows(backend, staging, kernel.layer, dtype)});
  }
  if (kernel.grad_weight_hh) {
    backend.launch(MatMul{staging.output(kernel.grad_weight_hh, dtype), transposed(grad_recurrent), states});
  }
  const auto sum_rows = [&](const Array& bias, const Array& rows) {
    if (bias) backend.launch(Reduce{ReduceOp::Sum, broadcast(bias, {1, rows.shape[1]}), rows});
  };
  sum_rows(kernel.grad_bias_ih, grad_inputs);
  if (kernel.grad_bias_ih && grad_recurrent.data == grad_inputs.data) {
    copy_or_clear(backend, kernel.grad_bias_hh, kernel.grad_bias_ih);
  } else {
    sum_rows(kernel.grad_bias_hh, grad_recurrent);
  }
  staging.finish();
}

}  // namespace culprit::kernels::portable
