#include "kernels/portable/recurrent.h"

#include "kernels/cpu/device.h"
#include "kernels/cpu/panels.h"

namespace culprit::kernels::cpu {
namespace {

using portable::RnnTape;

/// Samples do not meet, so each thread takes a few through every step without waiting for the others.
/// The weight is packed once for all steps.
struct SamplesApart {
  template <class T>
  static void forward(Device& device, const portable::CellBody<T>& cell, const Array& weight,
                      const Array& bias) {
    const RnnTape<T>& tape = cell.tape;
    share_samples(device, tape, weight, [&](const Panels<T>& packed, Index first, Index count) {
      portable::CellBody<T> step = cell;
      for (Index n = 0; n < tape.steps; ++n) {
        step.t = tape.step(n);
        multiply<T>({{cell.recurrent + first * tape.width, count, tape.width, tape.width},
                     {tape.h + tape.before(step.t, first), count, tape.hidden, tape.hidden},
                     packed,
                     {static_cast<const T*>(bias.data), count, tape.width, 0}});
        Device::run_rows(step, first, first + count);
      }
    });
  }

  template <class T>
  static void backward(Device& device, const portable::CellBackwardBody<T>& cell, const Array& weight) {
    const RnnTape<T>& tape = cell.tape;
    share_samples(device, tape, weight, [&](const Panels<T>& packed, Index first, Index count) {
      portable::CellBackwardBody<T> step = cell;
      const Matrix<T> grad_h{cell.grad_h + first * tape.hidden, count, tape.hidden, tape.hidden};
      for (Index n = tape.steps - 1; n >= 0; --n) {
        step.t = tape.step(n);
        Device::run_rows(step, first, first + count);
        const T* grad_recurrent = cell.grad_recurrent + (step.t * tape.batch + first) * tape.width;
        multiply<T>({grad_h, {grad_recurrent, count, tape.width, tape.width}, packed, grad_h});
      }
    });
  }

 private:
  template <class T, class Work>
  static void share_samples(Device& device, const RnnTape<T>& tape, const Array& weight, Work work) {
    portable::Staging staging(device.backend());
    const Matrix<const T> matrix{static_cast<const T*>(weight.data), weight.shape[0], weight.shape[1],
                                 weight.strides[0], weight.strides[1]};
    const Panels<T> packed = pack(matrix, staging.scratch<T>(packed_size<T>(matrix.rows, matrix.columns)));
    parallel_for(tape.batch, tape.steps * weight.numel() / 8,
                 [&](Index first, Index last) { work(packed, first, last - first); });
  }
};

}  // namespace

void run(Device& device, const Rnn& kernel) { portable::run<SamplesApart>(device, kernel); }
void run(Device& device, const RnnBackward& kernel) { portable::run<SamplesApart>(device, kernel); }

}  // namespace culprit::kernels::cpu
