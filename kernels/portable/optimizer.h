// Each rule follows PyTorch's single-tensor step, and calls round() where that stores a tensor.
#pragma once

#include "kernels/portable/math.h"
#include "kernels/portable/spread.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::portable {

struct Exact {
  template <class T>
  CULPRIT_BODY T operator()(T value) const {
    return value;
  }
};

template <class Half>
struct RoundTo {
  CULPRIT_BODY float operator()(float value) const { return Half::nearest(value).widened(); }
};

/// The state of a weight that gets no gradient decays into the subnormals and stays there, where some
/// processors are a hundred times slower. So it is set to 0, unless an eps is too small to hide that.
template <class T>
struct Flush {
  explicit Flush(double eps = 1) : limit(eps >= 1e-12 ? std::numeric_limits<T>::min() : 0) {}
  CULPRIT_BODY T operator()(T value) const { return std::abs(value) < limit ? 0 : value; }
  T limit;
};

/// Runs `rule(i, parameter, gradient, round)`, which returns the new parameter, on one piece of the arrays,
/// or on a GPU on one element.
template <class T, class Round, class Rule>
struct DescentBody {
  static constexpr Index kPiece = 2048;
  Rule rule;
  T* parameters;
  const T* gradients;
  Index count;
  T sign, weight_decay;
  int* flag;

  /// Every rule turns a gradient that is not finite into such a parameter.
  CULPRIT_BODY T update(Index i) const {
    const Round round;
    const T parameter = parameters[i], gradient = sign * gradients[i];
    const T decayed = round(gradient + weight_decay * (weight_decay == 0 ? 0 : parameter));
    return parameters[i] = round(rule(i, parameter, decayed, round));
  }

  CULPRIT_BODY void operator()(Index i) const {
    if (!math::is_finite(update(i)) && flag) *flag = 1;
  }

  template <class Team>
  CULPRIT_BODY void operator()(Index piece, Team& team) const {
    const Index first = piece * kPiece, n = least(kPiece, count - first);
    team.each(n, [&](Index offset) { update(first + offset); });
    if (!flag) return;
    const int faults =
        sum(team, n, [&](Index offset) { return int{!math::is_finite(parameters[first + offset])}; });
    if (faults != 0) *flag = 1;
  }
};

/// Stages the arrays of one update in the order of the parameter's memory.
template <class T, class Round, class Device>
class Descender {
 public:
  Descender(Device& device, const Descent& descent)
      : device_(device),
        descent_(descent),
        staging_(device.backend()),
        order_(memory_order(descent.parameter)) {}

  T* state(const Array& array) { return array ? staging_.update<T>(permuted(array, order_)) : nullptr; }

  template <class Rule>
  void apply(Rule rule) {
    using Body = DescentBody<T, Round, Rule>;
    const Index count = descent_.parameter.numel();
    const Body body{rule,
                    state(descent_.parameter),
                    staging_.read<T>(permuted(descent_.gradient, order_)),
                    count,
                    T(descent_.maximize ? -1 : 1),
                    static_cast<T>(descent_.weight_decay),
                    descent_.watch ? device_.non_finite_flag() : nullptr};
    if constexpr (ManyThreads<Device>) {
      // Each parameter has a state of its own.
      device_.for_each_in_batch(
          count, body,
          {{body.parameters, body.parameters + count}, {body.gradients, body.gradients + count}});
    } else {
      device_.for_each_row(ceil_div(count, Body::kPiece), 4 * Body::kPiece, body);
    }
    staging_.finish();
  }

 private:
  Device& device_;
  const Descent& descent_;
  Staging staging_;
  Dims order_;
};

/// Calls `visit(T{}, descender)`.
template <class Device, class Visit>
void descend(Device& device, const Descent& descent, Visit visit) {
  switch (descent.parameter.dtype) {
    case DType::Float16: return visit(float{}, Descender<float, RoundTo<Float16>, Device>(device, descent));
    case DType::BFloat16: return visit(float{}, Descender<float, RoundTo<BFloat16>, Device>(device, descent));
    case DType::Float64: return visit(double{}, Descender<double, Exact, Device>(device, descent));
    default: return visit(float{}, Descender<float, Exact, Device>(device, descent));
  }
}

/// average = decay * average + (1 - decay) * value^2
template <class T>
struct SquareAverage {
  SquareAverage(T* values, double decay, double eps)
      : values(values), kept(static_cast<T>(decay)), taken(static_cast<T>(1 - decay)), flush(eps) {}

  template <class Round>
  CULPRIT_BODY T add(Index i, T value, Round round) const {
    return values[i] = flush(round(round(values[i] * kept) + taken * value * value));
  }

  T* values;
  T kept, taken;
  Flush<T> flush;
};

template <class T>
struct PlainRule {
  T rate;
  template <class Round>
  CULPRIT_BODY T operator()(Index, T parameter, T gradient, Round) const {
    return parameter - rate * gradient;
  }
};

template <class T>
struct MomentumRule {
  T* velocities;
  T rate, kept, taken, momentum;
  std::int32_t nesterov;
  Flush<T> flush;

  template <class Round>
  CULPRIT_BODY T operator()(Index i, T parameter, T gradient, Round round) const {
    const T velocity = velocities[i] = flush(round(round(velocities[i] * kept) + taken * gradient));
    const T ahead = round(gradient + momentum * velocity);
    return parameter - rate * (nesterov ? ahead : velocity);
  }
};

template <class Device>
void run(Device& device, const SgdUpdate& kernel) {
  if (kernel.velocity && kernel.first_step) device.backend().launch(Fill{kernel.velocity, 0});
  descend(device, kernel.descent, [&]<class T>(T, auto&& descender) {
    const auto rate = static_cast<T>(kernel.descent.learning_rate),
               momentum = static_cast<T>(kernel.momentum);
    if (!kernel.velocity) return descender.apply(PlainRule<T>{rate});
    const auto taken = static_cast<T>(kernel.first_step ? 1 : 1 - kernel.dampening);
    descender.apply(MomentumRule<T>{descender.state(kernel.velocity), rate, momentum, taken, momentum,
                                    kernel.nesterov, Flush<T>()});
  });
}

template <class T, bool kAmsgrad>
struct AdamRule {
  T *averages, *max_squares;
  SquareAverage<T> squares;
  T shrink, taken, step_size, correction, eps;

  template <class Round>
  CULPRIT_BODY T operator()(Index i, T parameter, T gradient, Round round) const {
    const T average = averages[i] = squares.flush(round(averages[i] + taken * (gradient - averages[i])));
    T square = squares.add(i, gradient, round);
    if constexpr (kAmsgrad) square = max_squares[i] = greatest(max_squares[i], square);
    const T denominator = round(round(round(std::sqrt(square)) * correction) + eps);
    return round(parameter * shrink) - step_size * (average / denominator);
  }
};

template <class Device>
void run(Device& device, const AdamUpdate& kernel) {
  Descent descent = kernel.descent;
  const double shrink = kernel.decoupled ? 1 - descent.learning_rate * descent.weight_decay : 1;
  if (kernel.decoupled) descent.weight_decay = 0;
  descend(device, descent, [&]<class T>(T, auto&& descender) {
    const auto apply = [&]<bool kAmsgrad>(std::bool_constant<kAmsgrad>) {
      descender.apply(AdamRule<T, kAmsgrad>{
          descender.state(kernel.average),
          descender.state(kernel.max_square_average),
          {descender.state(kernel.square_average), kernel.beta2, kernel.eps},
          static_cast<T>(shrink),
          static_cast<T>(1 - kernel.beta1),
          static_cast<T>(descent.learning_rate / (1 - std::pow(kernel.beta1, kernel.step))),
          static_cast<T>(1 / std::sqrt(1 - std::pow(kernel.beta2, kernel.step))),
          static_cast<T>(kernel.eps)});
    };
    kernel.max_square_average ? apply(std::true_type{}) : apply(std::false_type{});
  });
}

template <class T>
struct RmspropRule {
  SquareAverage<T> squares;
  T *averages, *velocities;
  T rate, momentum, eps;

  template <class Round>
  CULPRIT_BODY T operator()(Index i, T parameter, T gradient, Round round) const {
    T square = squares.add(i, gradient, round);
    if (averages) {
      const T average = averages[i] = squares.flush(round(math::lerp(averages[i], gradient, squares.taken)));
      square = round(square - average * average);
    }
    T step = gradient / round(round(std::sqrt(square)) + eps);
    if (velocities) step = velocities[i] = squares.flush(round(round(velocities[i] * momentum) + step));
    return parameter - rate * step;
  }
};

template <class Device>
void run(Device& device, const RmspropUpdate& kernel) {
  descend(device, kernel.descent, [&]<class T>(T, auto&& descender) {
    descender.apply(RmspropRule<T>{{descender.state(kernel.square_average), kernel.alpha, kernel.eps},
                                   descender.state(kernel.average),
                                   descender.state(kernel.velocity),
                                   static_cast<T>(kernel.descent.learning_rate),
                                   static_cast<T>(kernel.momentum),
                                   static_cast<T>(kernel.eps)});
  });
}

template <class T>
struct AdadeltaRule {
  SquareAverage<T> squares, deltas;
  T rate, eps;

  template <class Round>
  CULPRIT_BODY T operator()(Index i, T parameter, T gradient, Round round) const {
    const auto root = [&](T square) { return round(std::sqrt(round(square + eps))); };
    const T delta = round(round(root(deltas.values[i]) / root(squares.add(i, gradient, round))) * gradient);
    deltas.add(i, delta, round);
    return parameter - rate * delta;
  }
};

template <class Device>
void run(Device& device, const AdadeltaUpdate& kernel) {
  descend(device, kernel.descent, [&]<class T>(T, auto&& descender) {
    descender.apply(AdadeltaRule<T>{{descender.state(kernel.square_average), kernel.rho, kernel.eps},
                                    {descender.state(kernel.delta_average), kernel.rho, kernel.eps},
                                    static_cast<T>(kernel.descent.learning_rate),
                                    static_cast<T>(kernel.eps)});
  });
}

template <class T>
struct AdagradRule {
  T* sums;
  T rate, eps;

  template <class Round>
  CULPRIT_BODY T operator()(Index i, T parameter, T gradient, Round round) const {
    const T total = sums[i] = round(sums[i] + gradient * gradient);
    return parameter - rate * (gradient / round(round(std::sqrt(total)) + eps));
  }
};

template <class Device>
void run(Device& device, const AdagradUpdate& kernel) {
  descend(device, kernel.descent, [&]<class T>(T, auto&& descender) {
    descender.apply(AdagradRule<T>{descender.state(kernel.square_sum),
                                   static_cast<T>(kernel.descent.learning_rate), static_cast<T>(kernel.eps)});
  });
}

}  // namespace culprit::kernels::portable
