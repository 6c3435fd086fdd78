#include <cmath>

#include "tests/kernels/harness.h"

namespace culprit::kernels::testing {
namespace {

TEST_CASE("CtcLoss counts the paths that spell the labels") {
  Bench bench;
  const auto integers = [&](const Dims& shape, const Values& values) {
    return bench.of(shape, values, DType::Int64);
  };
  // Each path has a weight of 1. Equal neighbours need a blank between them.
  const CtcSequences in{bench.of({3, 6, 3}, Values(54, 0)),
                        integers({6, 2}, {1, 0, 1, 2, 1, 1, 1, 1, 0, 0, 0, 0}),
                        integers({6}, {3, 3, 3, 2, 3, 0}), integers({6}, {1, 2, 2, 2, 0, 0})};
  const Array losses = bench.blank({6});
  bench.run(CtcLoss{losses, in});
  expect_close(values_of(losses), {-std::log(6), -std::log(5), 0, kInf, 0, 0});
}

TEST_CASE("CtcLoss passes on a NaN that it reads, and gives what cannot happen no gradient") {
  Bench bench;
  const CtcSequences in{bench.of({1, 3, 3}, {-kInf, -1, kNaN, 0, -kInf, 0, 0, kNaN, 0}),
                        bench.of({3, 1}, {1, 1, 1}, DType::Int64), bench.of({3}, {1, 1, 1}, DType::Int64),
                        bench.of({3}, {1, 1, 1}, DType::Int64)};
  const Array losses = bench.blank({3}), grad = bench.blank({1, 3, 3});
  bench.run(CtcLoss{losses, in});
  bench.run(CtcLossBackward{grad, bench.of({3}, {2, 2, 2}), in});
  expect_close(values_of(losses), {1, kInf, kNaN});
  expect_close(values_of(grad), {0, -2, 0, 0, 0, 0, kNaN, kNaN, 0});
}

TEST_CASE("CtcLoss and its gradient are right for short and long sequences") {
  const std::int64_t labels = GENERATE(3, 40), steps = 2 * labels + 1;
  expect_agreement(
      [&](Bench& bench) {
        const double most = labels;
        const CtcSequences in{bench.random({steps, 3, 4}, -2, 0),
                              bench.random({3, labels}, 0, 2, DType::Int32),
                              bench.of({3}, {2 * most + 1, 2 * most - 1, 2}, DType::Int64),
                              bench.of({3}, {most, most - 1, 0}, DType::Int64), 3};
        const CtcLoss forward{bench.blank({3}), in};
        const CtcLossBackward backward{bench.blank(in.log_probs.shape), bench.random({3}), in};
        bench.run(backward);
        if (bench.dtype == DType::Float64 && bench.strides == Strides::Reversed && labels == 3) {
          expect_gradients([&] { bench.run(forward); }, forward.losses, backward.grad_losses, {in.log_probs},
                           {backward.grad_log_probs});
        }
        bench.run(forward);
        return std::vector{forward.losses, backward.grad_log_probs};
      },
      1e-4);
}

}  // namespace
}  // namespace culprit::kernels::testing
