#include <cmath>

#include "tests/kernels/harness.h"

namespace culprit::kernels::testing {
namespace {

TEST_CASE("Softmax survives large inputs, and only NaN, +inf or a full mask spoils a row") {
  Bench bench;
  Softmax softmax{bench.blank({5, 2}),
                  bench.of({5, 2}, {1e4, 1e4, 0, -kInf, -kInf, -kInf, -kInf, kNaN, 1, kInf}), 1};
  bench.run(softmax);
  expect_close(values_of(softmax.out), {0.5, 0.5, 1, 0, kNaN, kNaN, kNaN, kNaN, kNaN, kNaN});
  softmax.zero_masked_rows = true;
  bench.run(softmax);
  expect_close(values_of(softmax.out), {0.5, 0.5, 1, 0, 0, 0, kNaN, kNaN, kNaN, kNaN});
}

TEST_CASE("Softmax down many columns treats masks and NaN as it does along rows") {
  Bench bench;
  const bool zero_masked_rows = GENERATE(false, true);
  const Array scores = bench.random({3, 70}), along_rows = bench.blank({70, 3});
  for (const int place : {1, 2, 72, 142}) set(scores, place, -kInf);
  set(scores, 69, kNaN);
  bench.run(Softmax{along_rows, permuted(scores, {1, 0}), 1, false, zero_masked_rows});
  bench.run(Softmax{scores, scores, 0, false, zero_masked_rows});
  expect_close(values_of(scores), values_of(permuted(along_rows, {1, 0})));
}

TEST_CASE("Softmax takes long rows of float32 scores to any dtype") {
  expect_agreement([](Bench& bench) {
    const DType wide = std::max(bench.dtype, DType::Float32);
    const Dims shape{3, 1301};
    const Softmax forward{bench.blank(shape), bench.random(shape, -9, 9, wide), 1};
    const SoftmaxBackward backward{bench.blank(shape), bench.random(shape, -2, 2, wide), forward.out, 1};
    bench.run(forward);
    bench.run(backward);
    return std::vector{forward.out, backward.grad_in};
  });
}

TEST_CASE("Softmax and its gradient are right on any axis") {
  const int axis = GENERATE(0, 1, 2);
  const bool log = GENERATE(false, true);
  expect_agreement([&](Bench& bench) {
    const Dims shape{2, 21, 17};
    const Softmax forward{bench.blank(shape), bench.random(shape), axis, log};
    const SoftmaxBackward backward{bench.blank(shape), bench.random(shape), forward.out, axis, log};
    bench.run(forward);
    bench.run(backward);
    if (bench.dtype == DType::Float64 && bench.strides == Strides::Reversed) {
      expect_gradients([&] { bench.run(forward); }, forward.out, backward.grad_out, {forward.in},
                       {backward.grad_in});
      bench.run(forward);
    }
    return std::vector{forward.out, backward.grad_in};
  });
}

TEST_CASE("CrossEntropy weighs, smooths and ignores") {
  Bench bench;
  const double near = std::log(4. / 3), far = std::log(4.);
  CrossEntropy loss{bench.blank({2}),
                    bench.blank({2}),
                    {bench.of({2, 2}, {0, std::log(3.), kNaN, 0}), bench.of({2}, {1, -100}, DType::Int64),
                     bench.of({2}, {5, 2})}};
  bench.run(loss);
  expect_close(values_of(loss.losses), {2 * near, 0});
  CHECK(values_of(loss.weights) == Values{2, 0});
  loss.in.smoothing = 0.2;
  bench.run(loss);
  expect_close(values_of(loss.losses), {0.8 * 2 * near + 0.1 * (5 * far + 2 * near), 0});
}

TEST_CASE("CrossEntropy agrees with the reference, and its gradient is its slope") {
  const int classes = GENERATE(3, 21, 130);
  const auto [logits, smoothing] = GENERATE(table<bool, double>({{true, 0}, {true, 0.1}, {false, 0}}));
  expect_agreement([&, logits = logits, smoothing = smoothing](Bench& bench) {
    const Dims positions{2, classes == 3 ? 5 : 37};
    const ClassScores in{bench.random({2, classes, positions[1]}),
                         bench.random(positions, 0, classes, DType::Int64),
                         smoothing > 0 ? bench.random({classes}, 0, 2) : Array{},
                         1,
                         smoothing,
                         logits};
    const CrossEntropy forward{bench.blank(positions), bench.blank(positions), in};
    CrossEntropyBackward backward{bench.blank(in.scores.shape), bench.random(positions), in};
    if (classes == 21) set(in.scores, 40, kNaN);
    if (logits) {
      backward.in.scores = bench.blank(in.scores.shape);
      bench.run(Softmax{backward.in.scores, in.scores, 1, true});
    }
    bench.run(backward);
    if (bench.dtype == DType::Float64 && classes == 3) {
      expect_gradients([&] { bench.run(forward); }, forward.losses, backward.grad_losses, {in.scores},
                       {backward.grad_scores});
    }
    bench.run(forward);
    return std::vector{forward.losses, forward.weights, backward.grad_scores};
  });
}

}  // namespace
}  // namespace culprit::kernels::testing
