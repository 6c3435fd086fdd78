#include <cfloat>

#include "engine/autograd/in_place.h"
#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/creation.h"
#include "engine/ops/families.h"
#include "engine/ops/map.h"
#include "engine/ops/reductions.h"
#include "engine/ops/shapes.h"
#include "engine/ops/sort.h"
#include "engine/ops/views.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/launch.h"
#include "kernels/layout.h"

namespace culprit::engine::ops {
namespace {

using Chosen = std::optional<DType>;
using Device = const Value&;

void check_parameters(Distribution distribution, DType dtype, double a, double b) {
  const bool real = distribution != Distribution::Integer && distribution != Distribution::Bernoulli;
  if (real && !kernels::is_floating(dtype)) {
    refuse("this distribution is not implemented for '{}'", scalar_name(dtype));
  }
  if (distribution == Distribution::Uniform && !(a <= b)) {
    refuse("uniform_ expects to return a [from, to) range, but found from={} > to={}", a, b);
  }
  if (distribution == Distribution::Normal && !(b >= 0))
    refuse("normal expects std >= 0.0, but found std {}", b);
  if (distribution == Distribution::Integer && !(a < b)) {
    refuse("random_ expects 'from' to be less than 'to', but got from={} >= to={}", a, b);
  }
  if (distribution == Distribution::Bernoulli && !(a >= 0 && a <= 1)) {
    refuse("bernoulli_ expects p to be in [0, 1], but got p={}", a);
  }
  if (distribution == Distribution::Exponential && !(a > 0)) {
    refuse("exponential_ expects lambda > 0.0, but found lambda={}", a);
  }
}

Tensor draw_into(Tensor out, Distribution distribution, double a = 0, double b = 1) {
  check_parameters(distribution, out.dtype(), a, b);
  launch(kernels::Random{distribution, write(out), next_stream(), a, b});
  return out;
}

/// A draw stays in the graph of its distribution's parameters, and gives them gradients of zero.
Tensor with_flat_gradient(Tensor draw, std::initializer_list<Tensor> parameters) {
  if (Tape tape{parameters}) {
    tape.record(draw, [count = std::ssize(parameters)](Backward& back) {
      for (int i = 0; i < count; ++i) back.give(i, zeros(back.input_shape(i), back.input_dtype(i)));
    });
  }
  return draw;
}

template <Distribution Kind>
Tensor standard(const Dims& shape, Chosen dtype, Device /*device*/, bool requires_grad) {
  return leaf(random(Kind, shape, dtype.value_or(DType::Float32)), requires_grad);
}

template <Distribution Kind>
Tensor standard_like(const Tensor& model, Chosen dtype, Device /*device*/, bool requires_grad) {
  return leaf(draw_into(Tensor::empty_like(model, dtype), Kind), requires_grad);
}

template <Distribution Kind>
Tensor redraw(const Tensor& target, double a, double b) {
  overwrite(target, draw_into(Tensor::empty_like(target), Kind, a, b));
  return target;
}

/// Integers in a range that is given as `high` or as `low, high`.
Tensor draw_integers(Tensor out, const Value& first, const Value& second) {
  const bool both = !first.is_none() && !second.is_none();
  return draw_into(std::move(out), Distribution::Integer, both ? static_cast<double>(first.integer()) : 0,
                   static_cast<double>((second.is_none() ? first : second).integer()));
}

Tensor randint(const Value& low, const Value& high, const Value& size, Chosen dtype, Device /*device*/) {
  const Tensor out = Tensor::empty(to_dims(size.is_none() ? high : size), dtype.value_or(DType::Int64));
  return draw_integers(out, low, size.is_none() ? Value() : high);
}

Tensor randint_like(const Tensor& model, const Value& low, const Value& high, Chosen dtype,
                    Device /*device*/) {
  return draw_integers(Tensor::empty_like(model, dtype), low, high);
}

Tensor random_in_place(const Tensor& target, const Value& low, const Value& high) {
  if (low.is_none() && high.is_none()) lacks("random_() without a bound");
  overwrite(target, draw_integers(Tensor::empty_like(target), low, high));
  return target;
}

Tensor normal(const Operand& mean, const Operand& deviation, const std::optional<Dims>& size, Chosen dtype,
              Device /*device*/) {
  if (size)
    return random(Distribution::Normal, *size, dtype.value_or(DType::Float32), mean.number(),
                  deviation.number());
  if (!mean.is_tensor() && !deviation.is_tensor()) refuse("normal() of two numbers needs a size");
  const Tensor valid = map(MapOp::GreaterEqual, {deviation, 0});
  if (valid.numel() > 0 && amin(valid).item() == 0) refuse("normal expects all elements of std >= 0.0");
  const Tensor sum = map(MapOp::Add, {mean, deviation});
  const auto tensor = [](const Operand& operand) {
    return operand.is_tensor() ? operand.tensor() : Tensor();
  };
  return with_flat_gradient(map(MapOp::AddCMul, {mean, deviation, draw_into(sum, Distribution::Normal)}),
                            {tensor(mean), tensor(deviation)});
}

/// 1 with each of these probabilities, in a tensor like `model`.
Tensor coin_flips(const Tensor& model, const Operand& p) {
  if (!p.is_tensor()) return draw_into(Tensor::empty_like(model), Distribution::Bernoulli, p.number());
  check_floating(p.tensor(), "bernoulli_tensor_cuda_p_");
  check_expands_to(p.tensor().shape(), model.shape());
  check_range(p.tensor(), {Range::Kind::Probability, 0, 1});
  const Tensor draws = random(Distribution::Uniform, model.shape(), DType::Float32);
  return map(MapOp::Less, {draws, p}, {.dtype = model.dtype()});
}

Tensor bernoulli(const Tensor& input, const Operand& p) {
  return with_flat_gradient(coin_flips(input, p.is_none() ? Operand(input) : p), {input});
}

Tensor multinomial(const Tensor& input, std::int64_t count, bool replacement) {
  if (input.dim() != 1 && input.dim() != 2) refuse("prob_dist must be 1 or 2 dim");
  if (!input.is_floating())
    refuse("multinomial only supports floating-point dtypes for input, got: {}", scalar_name(input.dtype()));
  if (count <= 0) refuse("cannot sample n_sample <= 0 samples");
  if (input.size(-1) == 0 || (!replacement && count > input.size(-1))) {
    refuse("cannot sample n_sample > prob_dist.size(-1) samples without replacement");
  }
  check_range(input, {Range::Kind::Probability, 0, FLT_MAX});
  const Tensor weights = cast(input.detach(), widened(input.dtype()));
  check_range(amax(weights, {-1}), {Range::Kind::Probability, FLT_TRUE_MIN, FLT_MAX});
  const int axis = input.dim() - 1;
  if (!replacement) {
    const Tensor clocks = random(Distribution::Exponential, input.shape(), weights.dtype(), 1);
    return sorted(weights / clocks, axis, true, count).indices;
  }
  // In float64, so that no draw rounds up to the total.
  const Tensor running = Tensor::empty(input.shape(), DType::Float64);
  launch(kernels::Cumulate{.out = write(running), .in = read(weights), .axis = axis});
  const Tensor totals =
      running.alias(with_size(input.shape(), axis, 1), running.strides(), input.size(-1) - 1);
  const Tensor draws = random(Distribution::Uniform, with_size(input.shape(), axis, count), DType::Float64);
  map_into(draws, MapOp::Mul, {draws, totals});
  Tensor picks = Tensor::empty(draws.shape(), DType::Int64);
  const auto matrix = [rows = input.numel() / input.size(-1)](const kernels::Array& array) {
    return broadcast(array, {rows, array.shape.back()});
  };
  launch(kernels::SearchSorted{.out = matrix(write(picks)),
                               .sorted = matrix(read(running)),
                               .values = matrix(read(draws)),
                               .right = true});
  return picks;
}

}  // namespace

kernels::RandomStream next_stream() {
  const RandomState state = context().draw(1);
  return {state.seed, state.offset};
}

Tensor random(Distribution distribution, const Dims& shape, DType dtype, double a, double b) {
  return draw_into(Tensor::empty(shape, dtype), distribution, a, b);
}

Tensor randperm(std::int64_t count) {
  return sorted(random(Distribution::Integer, {count}, DType::Int64, 0, 0x1p53), 0, false).indices;
}

void declare_random(OpList& ops) {
  using enum Distribution;
  ops.push_back(
      {.function = {"manual_seed(seed)",
                    [](std::int64_t seed) { context().modes.random = {static_cast<std::uint64_t>(seed)}; }},
       .spellings = kTorch,
       .examples = {"torch.manual_seed(1); t = torch.rand(3); torch.manual_seed(1); t == torch.rand(3)"},
       .also_in = "torch.cuda",
       .aliases = {"manual_seed_all"}});
  const auto declare = [&ops](Native function, int spellings, std::vector<std::string_view> examples) {
    ops.push_back({.function = std::move(function), .spellings = spellings, .examples = std::move(examples)});
  };
  declare({"rand(*size, dtype=None, device=None, requires_grad=False)", standard<Uniform>}, kTorch,
          {"torch.rand(2, 3)"});
  declare({"randn(*size, dtype=None, device=None, requires_grad=False)", standard<Normal>}, kTorch,
          {"torch.randn((2, 3))"});
  declare({"rand_like(input, *, dtype=None, device=None, requires_grad=False)", standard_like<Uniform>},
          kTorch, {"torch.rand_like(x.t())"});
  declare({"randn_like(input, *, dtype=None, device=None, requires_grad=False)", standard_like<Normal>},
          kTorch, {"torch.randn_like(x)"});
  declare({"randint(low=None, high=None, size=None, *, dtype=None, device=None)", randint}, kTorch,
          {"torch.randint(5, (3,))", "torch.randint(-2, 2, (3, 4))", "torch.randint(high=5, size=[2])"});
  declare({"randint_like(input, low=None, high=None, *, dtype=None, device=None)", randint_like}, kTorch,
          {"torch.randint_like(i, 3, 9)"});
  declare({"randperm(n, *, dtype=None, device=None)",
           [](std::int64_t count, Chosen dtype, Device) {
             return cast(randperm(count), dtype.value_or(DType::Int64));
           }},
          kTorch, {"torch.randperm(7)"});
  declare({"normal(mean=0.0, std=1.0, size=None, *, dtype=None, device=None)", normal}, kTorch,
          {"torch.normal(2, 3, size=(2, 3))", "torch.normal(c, 0.5)"});
  declare({"bernoulli(input, p=None)", bernoulli}, kFunction, {"torch.bernoulli(c)"});
  declare({"multinomial(input, num_samples, replacement=False)", multinomial}, kFunction,
          {"torch.multinomial(c, 2)", "c_4.multinomial(6, replacement=True)"});
  declare({"uniform_(input, from=0, to=1)", redraw<Uniform>}, kMethod, {"c.clone().uniform_(-1, 1)"});
  declare({"normal_(input, mean=0, std=1)", redraw<Normal>}, kMethod, {"c.clone().normal_(std=0.5)"});
  declare({"exponential_(input, lambd=1)",
           [](const Tensor& x, double rate) { return redraw<Exponential>(x, rate, 1); }},
          kMethod, {"c.clone().exponential_(2)"});
  declare({"random_(input, from=None, to=None)", random_in_place}, kMethod, {"i.clone().random_(5)"});
  declare({"bernoulli_(input, p=0.5)",
           [](const Tensor& x, const Operand& p) {
             overwrite(x, coin_flips(x, p));
             return x;
           }},
          kMethod, {"c.clone().bernoulli_(0.25)", "m.clone().bernoulli_(c_4)"});
}

}  // namespace culprit::engine::ops
