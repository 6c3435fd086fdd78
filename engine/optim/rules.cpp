// The update rule of each optimizer.
#include <cmath>

#include "engine/ops/arithmetic.h"
#include "engine/ops/map.h"
#include "engine/ops/nn/literals.h"
#include "engine/ops/unary.h"
#include "engine/optim/optimizer_base.h"
#include "engine/tensor/launch.h"

namespace culprit::engine {
namespace {

using kernels::Descent;
using ops::MapOp;

Descent along_gradient(const ParameterState& state, const Descent& settings) {
  return descend(state.parameter, state.parameter->grad, settings);
}

UpdateRule sgd(const ParameterGroup& group) {
  return [momentum = group.number("momentum"), dampening = group.number("dampening"),
          nesterov = group.flag("nesterov")](ParameterState& state, const Descent& settings) {
    const bool first_step = state.moments.empty();
    const Tensor velocity = momentum != 0 ? state.moment("momentum_buffer"_name) : Tensor();
    launch(kernels::SgdUpdate{along_gradient(state, settings), update(velocity), momentum, dampening,
                              nesterov, first_step});
  };
}

template <bool kAlwaysDecoupled>
UpdateRule adam(const ParameterGroup& group) {
  return [betas = group.betas(), eps = group.number("eps"), amsgrad = group.flag("amsgrad"),
          decoupled = kAlwaysDecoupled || group.flag("decoupled_weight_decay")](ParameterState& state,
                                                                                const Descent& settings) {
    const Tensor average = state.moment("exp_avg"_name), squares = state.moment("exp_avg_sq"_name),
                 peak = amsgrad ? state.moment("max_exp_avg_sq"_name) : Tensor();
    launch(kernels::AdamUpdate{along_gradient(state, settings), update(average), update(squares),
                               update(peak), betas.first, betas.second, eps, state.steps, decoupled});
  };
}

UpdateRule rmsprop(const ParameterGroup& group) {
  return [alpha = group.number("alpha"), eps = group.number("eps"), momentum = group.number("momentum"),
          centered = group.flag("centered")](ParameterState& state, const Descent& settings) {
    const Tensor squares = state.moment("square_avg"_name),
                 average = centered ? state.moment("grad_avg"_name) : Tensor();
    const Tensor velocity = momentum > 0 ? state.moment("momentum_buffer"_name) : Tensor();
    launch(kernels::RmspropUpdate{along_gradient(state, settings), update(squares), update(average),
                                  update(velocity), alpha, eps, momentum});
  };
}

UpdateRule adadelta(const ParameterGroup& group) {
  return
      [rho = group.number("rho"), eps = group.number("eps")](ParameterState& state, const Descent& settings) {
        const Tensor squares = state.moment("square_avg"_name), deltas = state.moment("acc_delta"_name);
        launch(kernels::AdadeltaUpdate{along_gradient(state, settings), update(squares), update(deltas), rho,
                                       eps});
      };
}

UpdateRule adagrad(const ParameterGroup& group) {
  return [decay = group.number("lr_decay"), initial = group.number("initial_accumulator_value"),
          eps = group.number("eps")](ParameterState& state, Descent settings) {
    settings.learning_rate /= 1 + (state.steps - 1) * decay;
    const Tensor squares = state.moment("sum"_name, initial);
    launch(kernels::AdagradUpdate{along_gradient(state, settings), update(squares), eps});
  };
}

/// What a rarer relative of Adam has to work out its direction from. The first moment is up to date.
struct AdamStep {
  ParameterState& state;
  Tensor gradient, average;
  double beta1, beta2, eps;

  double correction(double beta) const { return 1 - std::pow(beta, state.steps); }

  /// Updates the second moment, and returns it.
  Tensor squares() const {
    Tensor moment = state.moment("exp_avg_sq"_name);
    ops::map_into(moment, MapOp::Lerp, {moment, gradient * gradient, 1 - beta2});
    return moment;
  }
};

/// These have no kernel of their own: they compose a direction, and take a plain step along it.
UpdateRule composed(const ParameterGroup& group, std::function<Tensor(const AdamStep&)> direction_of) {
  return [direction_of = std::move(direction_of), betas = group.betas(), eps = group.number("eps"),
          decoupled = group.flag("decoupled_weight_decay")](ParameterState& state, const Descent& settings) {
    Tensor gradient = settings.maximize ? -state.parameter->grad : state.parameter->grad;
    if (!decoupled && settings.weight_decay != 0)
      gradient = ops::add(gradient, state.parameter, settings.weight_decay);
    const Tensor average = state.moment("exp_avg"_name);
    ops::map_into(average, MapOp::Lerp, {average, gradient, 1 - betas.first});
    const Tensor direction = direction_of({state, gradient, average, betas.first, betas.second, eps});
    launch(kernels::SgdUpdate{descend(
        state.parameter, direction,
        {.learning_rate = settings.learning_rate, .weight_decay = decoupled ? settings.weight_decay : 0})});
  };
}

UpdateRule adamax(const ParameterGroup& group) {
  return composed(group, [](const AdamStep& step) {
    const Tensor peak = step.state.moment("exp_inf"_name);
    ops::map_into(peak, MapOp::Maximum, {peak * step.beta2, ops::abs(step.gradient) + step.eps});
    return step.average / peak / step.correction(step.beta1);
  });
}

UpdateRule radam(const ParameterGroup& group) {
  return composed(group, [](const AdamStep& step) {
    Tensor average = step.average / step.correction(step.beta1);
    const Tensor squares = step.squares();
    const double correction = step.correction(step.beta2), longest = 2 / (1 - step.beta2) - 1;
    const double length = longest - 2 * step.state.steps * (1 - correction) / correction;
    if (length <= 5) return average;
    const double rectifier = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length);
    return average * std::sqrt(rectifier * correction) / (ops::sqrt(squares) + step.eps);
  });
}

UpdateRule nadam(const ParameterGroup& group) {
  return composed(group, [decay = group.number("momentum_decay")](const AdamStep& step) {
    const auto momentum_at = [&](std::int64_t count) {
      return step.beta1 * (1 - 0.5 * std::pow(0.96, count * decay));
    };
    const double now = momentum_at(step.state.steps), next = momentum_at(step.state.steps + 1);
    const double product = step.state.product *= now;
    const Tensor ahead =
        step.gradient * ((1 - now) / (1 - product)) + step.average * (next / (1 - product * next));
    return ahead / (ops::sqrt(step.squares() / step.correction(step.beta2)) + step.eps);
  });
}

}  // namespace

void add_optim(Namespace& library) {
  Namespace& optim = library.at("torch.optim");
  const auto add = [&](std::string_view constructor, DescentOptimizer::Prepare prepare) {
    NativeClass::add(optim, constructor, [=](const NamedArguments& arguments) {
      return std::make_shared<DescentOptimizer>(Signature(constructor).name(), prepare, arguments);
    });
  };
  add("SGD(params, lr=0.001, momentum=0, dampening=0, weight_decay=0, nesterov=False, *, maximize=False, "
      "foreach=None, fused=None)",
      sgd);
  add("Adam(params, lr=0.001, betas=(0.9, 0.999), eps=1e-08, weight_decay=0, amsgrad=False, *, foreach=None, "
      "maximize=False, capturable=False, fused=None, decoupled_weight_decay=False)",
      adam<false>);
  add("AdamW(params, lr=0.001, betas=(0.9, 0.999), eps=1e-08, weight_decay=0.01, amsgrad=False, *, "
      "maximize=False, foreach=None, capturable=False, fused=None)",
      adam<true>);
  add("RMSprop(params, lr=0.01, alpha=0.99, eps=1e-08, weight_decay=0, momentum=0, centered=False, "
      "capturable=False, foreach=None, maximize=False)",
      rmsprop);
  add("Adadelta(params, lr=1.0, rho=0.9, eps=1e-06, weight_decay=0, foreach=None, *, capturable=False, "
      "maximize=False)",
      adadelta);
  add("Adagrad(params, lr=0.01, lr_decay=0, weight_decay=0, initial_accumulator_value=0, eps=1e-10, "
      "foreach=None, *, maximize=False, fused=None)",
      adagrad);
  add("Adamax(params, lr=0.002, betas=(0.9, 0.999), eps=1e-08, weight_decay=0, foreach=None, *, "
      "maximize=False, capturable=False)",
      adamax);
  add("RAdam(params, lr=0.001, betas=(0.9, 0.999), eps=1e-08, weight_decay=0, decoupled_weight_decay=False, "
      "*, foreach=None, maximize=False, capturable=False)",
      radam);
  add("NAdam(params, lr=0.002, betas=(0.9, 0.999), eps=1e-08, weight_decay=0, momentum_decay=0.004, "
      "decoupled_weight_decay=False, *, foreach=None, maximize=False, capturable=False)",
      nadam);
  add_schedulers(optim.at("lr_scheduler"));
  add_grad_scaler(library.at("torch"));
}

}  // namespace culprit::engine
