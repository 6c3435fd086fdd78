// A recurrent layer is one large matrix product for the inputs of all steps, and then a small product and
// a cell for each step.
#pragma once

#include "kernels/portable/cells.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::portable {

/// The size of the reserve that these kernels use.
std::size_t reserve_bytes(const RnnLayer& layer);

template <class T>
RnnTape<T> tape_of(Staging& staging, const RnnLayer& layer, const Array& reserve) {
  const Index steps = layer.in.shape[0], batch = layer.in.shape[1], hidden = layer.weight_hh.shape[1];
  const Index width = layer.weight_hh.shape[0], states = (steps + 1) * batch * hidden;
  const bool lstm = layer.cell == RnnCell::Lstm;
  T *h = static_cast<T*>(reserve.data), *gates = h + (lstm ? 2 : 1) * states;
  return {h,
          lstm ? h + states : nullptr,
          gates,
          gates + steps * batch * width,
          staging.read<Index>(layer.lengths),
          steps,
          batch,
          hidden,
          width,
          layer.cell,
          layer.reverse};
}

/// out = in, or zeros if `in` is absent. Does nothing if `out` is.
void copy_or_clear(Backend& backend, const Array& out, const Array& in);

/// The layer's input as a matrix [steps * batch, inputs], with zeros for padding.
Array input_rows(Backend& backend, Staging& staging, const RnnLayer& layer, DType dtype);

/// Everything that follows from the gradients of the two products, each [steps * batch, gates * hidden],
/// given the states [steps * batch, hidden] that went into the second.
void finish_rnn_gradients(Backend& backend, const RnnBackward& kernel, const Array& grad_inputs,
                          const Array& grad_recurrent, const Array& states);

/// Runs a layer's steps, one launch after another. A device may have a better way: see Steps below.
struct LaunchEachStep {
  /// For each step in order: recurrent = h @ weight + bias, and then the cell.
  template <class Device, class T>
  static void forward(Device& device, CellBody<T> cell, const Array& weight, const Array& bias) {
    const RnnTape<T>& tape = cell.tape;
    for (Index n = 0; n < tape.steps; ++n) {
      cell.t = tape.step(n);
      device.backend().launch(MatMul{array_of(cell.recurrent, {tape.batch, tape.width}),
                                     array_of(tape.h + tape.before(cell.t), {tape.batch, tape.hidden}),
                                     weight, bias});
      device.for_each_row(tape.batch, 4 * tape.width, cell);
    }
  }

  /// For each step, last first: the cell's gradient, and then grad_h += grad_recurrent @ weight.
  template <class Device, class T>
  static void backward(Device& device, CellBackwardBody<T> cell, const Array& weight) {
    const RnnTape<T>& tape = cell.tape;
    const Array grad_h = array_of(cell.grad_h, {tape.batch, tape.hidden});
    const Array grad_recurrent = array_of(cell.grad_recurrent, {tape.steps, tape.batch, tape.width});
    for (Index n = tape.steps - 1; n >= 0; --n) {
      cell.t = tape.step(n);
      device.for_each_row(tape.batch, 2 * tape.width, cell);
      device.backend().launch(MatMul{grad_h, slice(grad_recurrent, cell.t), weight, grad_h});
    }
  }
};

/// Whether the cells can use a sequence [steps, batch, hidden] where it lies.
template <class T>
bool has_plain_rows(const Array& sequence) {
  return sequence.dtype == kDType<T> && sequence.strides[2] == 1;
}

template <class Steps = LaunchEachStep, class Device>
void run(Device& device, const Rnn& kernel) {
  const RnnLayer& layer = kernel.layer;
  Backend& backend = device.backend();
  with_float_type(layer.in.dtype, [&]<class T>(T) {
    Staging staging(backend);
    const auto staged = [&](const Array& array) { return staging.input(array, kDType<T>); };
    const RnnTape<T> tape = tape_of<T>(staging, layer, kernel.reserve);
    const auto state = [&](T* states, Index offset) {
      return states ? array_of(states + offset, {tape.batch, tape.hidden}) : Array{};
    };
    copy_or_clear(backend, state(tape.h, tape.before(tape.step(0))), layer.first_h);
    copy_or_clear(backend, state(tape.c, tape.before(tape.step(0))), layer.first_c);
    backend.launch(MatMul{array_of(tape.gates, {tape.steps * tape.batch, tape.width}),
                          input_rows(backend, staging, layer, kDType<T>), transposed(staged(layer.weight_ih)),
                          staged(layer.bias_ih)});
    const Array out = has_plain_rows<T>(kernel.out) ? kernel.out : staging.output(kernel.out, kDType<T>);
    const CellBody<T> cell{tape, staging.scratch<T>(tape.batch * tape.width), static_cast<T*>(out.data),
                           out.strides[0], out.strides[1]};
    Steps::forward(device, cell, transposed(staged(layer.weight_hh)), staged(layer.bias_hh));
    const Index last = tape.after(tape.step(tape.steps - 1));
    copy_or_clear(backend, kernel.last_h, state(tape.h, last));
    copy_or_clear(backend, kernel.last_c, state(tape.c, last));
    staging.finish();
  });
}

template <class Steps = LaunchEachStep, class Device>
void run(Device& device, const RnnBackward& kernel) {
  const RnnLayer& layer = kernel.layer;
  Backend& backend = device.backend();
  with_float_type(layer.in.dtype, [&]<class T>(T) {
    Staging staging(backend);
    const RnnTape<T> tape = tape_of<T>(staging, layer, kernel.reserve);
    const Index rows = tape.steps * tape.batch;
    const Array grad_h = staging.scratch(kDType<T>, {tape.batch, tape.hidden});
    const Array grad_c = staging.scratch(kDType<T>, grad_h.shape);
    copy_or_clear(backend, grad_h, kernel.grad_last_h);
    copy_or_clear(backend, grad_c, kernel.grad_last_c);
    T* grad_inputs = staging.scratch<T>(rows * tape.width);
    T* grad_recurrent = layer.cell == RnnCell::Gru ? staging.scratch<T>(rows * tape.width) : grad_inputs;
    const Array grad_out =
        has_plain_rows<T>(kernel.grad_out) ? kernel.grad_out : staging.input(kernel.grad_out, kDType<T>);
    const CellBackwardBody<T> cell{tape,
                                   grad_inputs,
                                   grad_recurrent,
                                   static_cast<T*>(grad_h.data),
                                   static_cast<T*>(grad_c.data),
                                   static_cast<const T*>(grad_out.data),
                                   grad_out.strides[0],
                                   grad_out.strides[1]};
    Steps::backward(device, cell, staging.input(layer.weight_hh, kDType<T>));
    copy_or_clear(backend, kernel.grad_first_h, grad_h);
    copy_or_clear(backend, kernel.grad_first_c, grad_c);
    finish_rnn_gradients(backend, kernel, array_of(grad_inputs, {rows, tape.width}),
                         array_of(grad_recurrent, {rows, tape.width}),
                         array_of(tape.h + tape.before(0), {rows, tape.hidden}));
  });
}

}  // namespace culprit::kernels::portable
