// One step of a recurrent cell and its gradient, for one sample. The matrix products are done around them.
#pragma once

#include "kernels/portable/math.h"
#include "kernels/table/recurrent.h"

namespace culprit::kernels::portable {

/// What the forward keeps for the backward, all of it in the reserve.
template <class T>
struct RnnTape {
  /// [steps + 1, batch, hidden]: the states before and after each step. Only an LSTM has `c`.
  T *h, *c;
  T* gates;  ///< [steps, batch, gates * hidden]: the input's product, and then the activated gates.
  T* extra;  ///< [steps, batch, hidden]: an LSTM's tanh(c), or the recurrent product in a GRU's new gate.
  const Index* lengths;
  Index steps, batch, hidden, width;
  RnnCell cell;
  bool reverse;

  /// The `n`-th step to run.
  CULPRIT_BODY Index step(Index n) const { return reverse ? steps - 1 - n : n; }
  /// Offsets in `h` and `c`.
  CULPRIT_BODY Index before(Index t, Index sample = 0) const {
    return ((t + reverse) * batch + sample) * hidden;
  }
  CULPRIT_BODY Index after(Index t, Index sample = 0) const {
    return ((t + !reverse) * batch + sample) * hidden;
  }
  CULPRIT_BODY bool is_padding(Index t, Index sample) const { return lengths && t >= lengths[sample]; }
};

template <class T>
struct CellBody {
  RnnTape<T> tape;
  T* recurrent;  ///< [batch, gates * hidden]: the previous state's product.
  T* out;
  Index out_step, out_sample;  ///< Strides.
  Index t;

  template <class Team>
  CULPRIT_BODY void operator()(Index sample, Team& team) const {
    const Index n = tape.hidden, row = t * tape.batch + sample;
    const Index before = tape.before(t, sample), after = tape.after(t, sample);
    T *gates = tape.gates + row * tape.width, *h = tape.h + after,
      *y = out + t * out_step + sample * out_sample;
    const T *from_h = recurrent + sample * tape.width, *old_h = tape.h + before;
    if (tape.is_padding(t, sample)) {
      team.each(n, [&](Index i) { h[i] = old_h[i], y[i] = 0; });
      if (tape.c) team.each(n, [&](Index i) { tape.c[after + i] = tape.c[before + i]; });
      return;
    }
    const auto activate = [&](int gate, auto function) {
      T* values = gates + gate * n;
      team.each(n, [&](Index i) { values[i] = function(values[i] + from_h[gate * n + i]); });
      return values;
    };
    const auto sigmoid = [](T x) { return 1 / (1 + math::flushed_exp(least(T(80), -x))); };
    const auto tanh = [](T x) { return math::tanh(x); };
    if (tape.cell == RnnCell::Lstm) {
      const T *input = activate(0, sigmoid), *forget = activate(1, sigmoid);
      const T *candidate = activate(2, tanh), *output = activate(3, sigmoid), *old_c = tape.c + before;
      T *c = tape.c + after, *squashed = tape.extra + row * n;
      team.each(n, [&](Index i) {
        c[i] = forget[i] * old_c[i] + input[i] * candidate[i];
        squashed[i] = tanh(c[i]);
        h[i] = y[i] = output[i] * squashed[i];
      });
    } else if (tape.cell == RnnCell::Gru) {
      const T *reset = activate(0, sigmoid), *update = activate(1, sigmoid);
      T *candidate = gates + 2 * n, *product = tape.extra + row * n;
      team.each(n, [&](Index i) {
        product[i] = from_h[2 * n + i];
        candidate[i] = tanh(candidate[i] + reset[i] * product[i]);
        h[i] = y[i] = candidate[i] + update[i] * (old_h[i] - candidate[i]);
      });
    } else {
      const T* values =
          tape.cell == RnnCell::Tanh ? activate(0, tanh) : activate(0, [](T x) { return greatest(T(0), x); });
      team.each(n, [&](Index i) { h[i] = y[i] = values[i]; });
    }
  }
};

template <class T>
struct CellBackwardBody {
  RnnTape<T> tape;
  /// The gradients of the input's and the state's products, shaped as the gates. One array, but for a GRU.
  T *grad_inputs, *grad_recurrent;
  /// [batch, hidden]: the gradients of the states. `grad_h` is left with the part that passes by the product.
  T *grad_h, *grad_c;
  const T* grad_out;
  Index out_step, out_sample;  ///< Strides.
  Index t;

  template <class Team>
  CULPRIT_BODY void operator()(Index sample, Team& team) const {
    const Index n = tape.hidden, row = t * tape.batch + sample;
    const T* gates = tape.gates + row * tape.width;
    T *dx = grad_inputs + row * tape.width, *dr = grad_recurrent + row * tape.width,
      *dh = grad_h + sample * n;
    if (tape.is_padding(t, sample)) return team.each(tape.width, [&](Index i) { dx[i] = dr[i] = 0; });
    if (grad_out) team.each(n, [&](Index i) { dh[i] += grad_out[t * out_step + sample * out_sample + i]; });
    const auto sigmoid_slope = [](T y) { return y * (1 - y); };
    const auto tanh_slope = [](T y) { return 1 - y * y; };
    if (tape.cell == RnnCell::Lstm) {
      const T *old_c = tape.c + tape.before(t, sample), *squashed = tape.extra + row * n;
      T* dc = grad_c + sample * n;
      team.each(n, [&](Index i) {
        const T input = gates[i], forget = gates[n + i], candidate = gates[2 * n + i],
                output = gates[3 * n + i];
        const T through_c = dc[i] + dh[i] * output * tanh_slope(squashed[i]);
        dx[i] = through_c * candidate * sigmoid_slope(input);
        dx[n + i] = through_c * old_c[i] * sigmoid_slope(forget);
        dx[2 * n + i] = through_c * input * tanh_slope(candidate);
        dx[3 * n + i] = dh[i] * squashed[i] * sigmoid_slope(output);
        dc[i] = through_c * forget;
        dh[i] = 0;
      });
    } else if (tape.cell == RnnCell::Gru) {
      const T *old_h = tape.h + tape.before(t, sample), *product = tape.extra + row * n;
      team.each(n, [&](Index i) {
        const T reset = gates[i], update = gates[n + i], candidate = gates[2 * n + i];
        const T through_candidate = dh[i] * (1 - update) * tanh_slope(candidate);
        dx[i] = dr[i] = through_candidate * product[i] * sigmoid_slope(reset);
        dx[n + i] = dr[n + i] = dh[i] * (old_h[i] - candidate) * sigmoid_slope(update);
        dx[2 * n + i] = through_candidate;
        dr[2 * n + i] = through_candidate * reset;
        dh[i] *= update;
      });
    } else if (tape.cell == RnnCell::Tanh) {
      team.each(n, [&](Index i) { dx[i] = dh[i] * tanh_slope(gates[i]), dh[i] = 0; });
    } else {
      team.each(n, [&](Index i) {
        const T incoming = dh[i];
        dx[i] = gates[i] <= 0 ? 0 : incoming;
        dh[i] = 0;
      });
    }
  }
};

}  // namespace culprit::kernels::portable
