#include <cmath>

#include "tests/kernels/harness.h"

namespace culprit::kernels::testing {
namespace {

Rnn random_rnn(Bench& bench, RnnCell cell, std::int64_t batch, std::int64_t hidden, bool ragged) {
  const Dims state{batch, hidden}, bias{gate_count(cell) * hidden};
  const auto small = [&](const Dims& shape) { return bench.random(shape, -0.25, 0.25); };
  const RnnLayer layer{cell,
                       bench.random({4, batch, 3}),
                       small(state),
                       cell == RnnCell::Lstm ? small(state) : Array{},
                       small({bias[0], 3}),
                       small({bias[0], hidden}),
                       small(bias),
                       small(bias),
                       ragged ? bench.random({batch}, 1, 5, DType::Int64) : Array{},
                       ragged};
  return {bench.blank({4, batch, hidden}), bench.blank(state), layer.first_c ? bench.blank(state) : Array{},
          bench.reserve(layer), layer};
}

RnnBackward backward_of(Bench& bench, const Rnn& rnn) {
  const RnnLayer& layer = rnn.layer;
  const auto like = [&](const Array& array) { return array ? bench.blank(array.shape) : Array{}; };
  return {like(layer.in),
          like(layer.first_h),
          like(layer.first_c),
          like(layer.weight_ih),
          like(layer.weight_hh),
          like(layer.bias_ih),
          like(layer.bias_hh),
          bench.random(rnn.out.shape),
          {},
          {},
          rnn.out,
          rnn.reserve,
          layer};
}

TEST_CASE("the gates are in PyTorch's order") {
  const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
  const auto step = [](RnnCell cell, const Values& weights) {
    Bench bench;
    const Array one = bench.of({1, 1}, {1}), weight = bench.of({gate_count(cell), 1}, weights);
    const RnnLayer layer{
        cell, bench.of({1, 1, 1}, {-0.5}), one, cell == RnnCell::Lstm ? one : Array{}, weight, weight};
    const Array out = bench.blank({1, 1, 1});
    bench.run(Rnn{out, {}, {}, bench.reserve(layer), layer});
    return values_of(out);
  };
  expect_close(step(RnnCell::Lstm, {1, 2, 3, 4}),
               {sigmoid(2) * std::tanh(sigmoid(1) + sigmoid(0.5) * std::tanh(1.5))});
  expect_close(step(RnnCell::Gru, {1, 2, 3}),
               {(1 - sigmoid(1)) * std::tanh(-1.5 + 3 * sigmoid(0.5)) + sigmoid(1)});
}

TEST_CASE("a short sample ends early, whatever its padding holds") {
  Bench bench;
  const Array weight = bench.of({1, 1}, {1});
  RnnLayer layer{.cell = RnnCell::Relu,
                 .in = bench.of({3, 1, 1}, {1, 2, kNaN}),
                 .weight_ih = weight,
                 .weight_hh = weight,
                 .lengths = bench.of({1}, {2}, DType::Int64),
                 .reverse = GENERATE(false, true)};
  const Rnn rnn{bench.blank({3, 1, 1}), bench.blank({1, 1}), {}, bench.reserve(layer), layer};
  const RnnBackward backward = backward_of(bench, rnn);
  bench.run(rnn);
  bench.run(backward);
  CHECK(values_of(rnn.out) == (layer.reverse ? Values{3, 2, 0} : Values{1, 3, 0}));
  CHECK(values_of(rnn.last_h) == Values{3});
  CHECK(std::isfinite(values_of(backward.grad_weight_ih)[0]));
}

TEST_CASE("each cell's gradients are its slopes, from the output and from the last states") {
  const RnnCell cell = GENERATE(RnnCell::Tanh, RnnCell::Relu, RnnCell::Lstm, RnnCell::Gru);
  Bench bench(DType::Float64);
  const Rnn rnn = random_rnn(bench, cell, 3, 2, GENERATE(false, true));
  const RnnLayer& layer = rnn.layer;
  for (const auto& [result, incoming] : {std::pair{rnn.out, &RnnBackward::grad_out},
                                         {rnn.last_h, &RnnBackward::grad_last_h},
                                         {rnn.last_c, &RnnBackward::grad_last_c}}) {
    if (!result) continue;
    RnnBackward back = backward_of(bench, rnn);
    back.grad_out = {};
    back.*incoming = bench.random(result.shape);
    bench.run(rnn);
    bench.run(back);
    bench.run(back);
    std::vector inputs{layer.in,        layer.first_h, layer.weight_ih,
                       layer.weight_hh, layer.bias_ih, layer.bias_hh};
    if (layer.first_c) inputs.push_back(layer.first_c);
    expect_gradients([&] { bench.run(rnn); }, result, back.*incoming, inputs,
                     {back.grad_in, back.grad_first_h, back.grad_weight_ih, back.grad_weight_hh,
                      back.grad_bias_ih, back.grad_bias_hh, back.grad_first_c});
  }
}

TEST_CASE("recurrent layers agree with the reference") {
  const RnnCell cell = GENERATE(RnnCell::Tanh, RnnCell::Lstm, RnnCell::Gru);
  const bool ragged = GENERATE(false, true);
  expect_agreement([&](Bench& bench) {
    const Rnn rnn = random_rnn(bench, cell, 15, 35, ragged);
    const RnnBackward back = backward_of(bench, rnn);
    bench.run(rnn);
    bench.run(back);
    return std::vector{rnn.out,           rnn.last_h,          back.grad_in,
                       back.grad_first_h, back.grad_weight_ih, back.grad_weight_hh,
                       back.grad_bias_hh};
  });
}

}  // namespace
}  // namespace culprit::kernels::testing
