#include <utility>

#include "tests/kernels/harness.h"

namespace culprit::kernels::testing {
namespace {

/// Runs a norm both ways after `adjust` has seen the two launches. On small float64 arrays it also checks
/// the gradients.
template <class Forward, class Backward, class Adjust>
void expect_norm(const Dims& shape, const Dims& statistics, Adjust adjust) {
  expect_agreement(
      [&](Bench& bench) {
        const Dims channels{shape[1]};
        const Strides strides = std::exchange(bench.strides, Strides::Contiguous);
        const DType precise = std::max(bench.dtype, DType::Float32);
        const Array mean = bench.blank(statistics, precise), inverse_std = bench.blank(statistics, precise);
        bench.strides = strides;
        Forward forward{
            bench.blank(shape),    mean, inverse_std, bench.random(shape, 0, 4), bench.random(channels),
            bench.random(channels)};
        Backward backward{bench.blank(shape),
                          bench.blank(channels),
                          bench.blank(channels),
                          bench.random(shape),
                          forward.in,
                          forward.weight,
                          mean,
                          inverse_std};
        adjust(bench, forward, backward);
        bench.run(forward);
        bench.run(backward);
        if (bench.dtype == DType::Float64 && shape.product() < 100) {
          expect_gradients([&] { bench.run(forward); }, forward.out, backward.grad_out,
                           {forward.in, forward.weight, forward.bias},
                           {backward.grad_in, backward.grad_weight, backward.grad_bias});
          bench.run(forward);
        }
        return std::vector{forward.out,       mean, inverse_std, backward.grad_in, backward.grad_weight,
                           backward.grad_bias};
      },
      1e-4);
}

TEST_CASE("BatchNorm normalises by the biased variance and tracks the unbiased one") {
  Bench bench;
  const BatchNorm norm{.out = bench.blank({2, 1}),
                       .mean = bench.blank({1}),
                       .inverse_std = bench.blank({1}),
                       .in = bench.of({2, 1}, {10001, 10005}),
                       .running_mean = bench.of({1}, {1}),
                       .running_var = bench.of({1}, {2}),
                       .momentum = 0.5,
                       .eps = 0};
  bench.run(norm);
  expect_close(values_of(norm.out), {-1, 1});
  expect_close(values_of(norm.running_mean), {5002});
  expect_close(values_of(norm.running_var), {5});
}

TEST_CASE("BatchNorm loses no digits to an outlier, wherever it lies") {
  constexpr int kRows = 30000;
  const int outlier = GENERATE(0, kRows / 3, kRows / 2);
  Values values(kRows, 0.1);
  values[outlier] = 1000.1;
  Bench bench;
  const BatchNorm norm{.out = bench.blank({kRows, 1}),
                       .mean = bench.blank({1}),
                       .inverse_std = bench.blank({1}),
                       .in = bench.of({kRows, 1}, values),
                       .running_var = bench.of({1}, {0}),
                       .momentum = 0.5};
  bench.run(norm);
  expect_close(values_of(norm.mean), {0.1 + 1e3 / kRows}, 1e-5);
  expect_close(values_of(norm.running_var), {0.5 * 1e6 / kRows}, 1e-5);
}

TEST_CASE("BatchNorm agrees with the reference, in training and out of it") {
  const Dims shape = GENERATE(Dims{4, 3, 5}, Dims{5, 21, 15, 9}, Dims{9, 1100}, Dims{5, 16, 23, 19},
                              Dims{7, 88, 9, 9}, Dims{3, 8});
  const bool training = GENERATE(true, false);
  expect_norm<BatchNorm, BatchNormBackward>(shape, {shape[1]},
                                            [&](Bench& bench, auto& forward, auto& backward) {
                                              forward.training = backward.training = training;
                                              forward.running_mean = bench.random({shape[1]});
                                              forward.running_var = bench.random({shape[1]}, 1, 2);
                                            });
}

TEST_CASE("LayerNorm gives each row mean 0 and variance 1") {
  Bench bench;
  const LayerNorm norm{bench.blank({2, 2}), bench.blank({2}), bench.blank({2}),
                       bench.of({2, 2}, {1, 5, kInf, 0})};
  bench.run(norm);
  expect_close(values_of(norm.out), {-1, 1, kNaN, kNaN}, 1e-5);
}

TEST_CASE("LayerNorm and RMSNorm agree with the reference") {
  const Dims shape = GENERATE(Dims{3, 7}, Dims{70, 133}, Dims{301, 72}, Dims{3, 2056});
  const bool centered = GENERATE(true, false);
  expect_norm<LayerNorm, LayerNormBackward>(shape, {shape[0]}, [&](Bench&, auto& forward, auto& backward) {
    forward.centered = backward.centered = centered;
  });
}

TEST_CASE("GroupNorm agrees with the reference") {
  expect_norm<GroupNorm, GroupNormBackward>({2, 6, 2, 3}, {2, GENERATE(2, 6)}, [](Bench&, auto&, auto&) {});
}

}  // namespace
}  // namespace culprit::kernels::testing
