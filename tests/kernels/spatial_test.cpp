#include "tests/kernels/harness.h"

namespace culprit::kernels::testing {
namespace {

struct ConvCase {
  Dims in, weight, out;
  ConvGeometry geometry;
};

struct ConvRun {
  ConvRun(Bench& bench, const ConvCase& shapes)
      : forward{bench.blank(shapes.out), bench.random(shapes.in), bench.random(shapes.weight),
                bench.random({shapes.out[1]}), shapes.geometry},
        data{bench.blank(shapes.in), bench.random(shapes.out), forward.weight, {}, shapes.geometry},
        weights{bench.blank(shapes.weight), bench.blank({shapes.out[1]}), data.grad_out, forward.in,
                shapes.geometry} {}

  std::vector<Array> on(Bench& bench) const {
    for (const Kernel& kernel : {Kernel(forward), Kernel(data), Kernel(weights)}) bench.run(kernel);
    return {forward.out, data.grad_in, weights.grad_weight, weights.grad_bias};
  }

  Conv forward;
  ConvBackwardData data;
  ConvBackwardWeights weights;
};

TEST_CASE("Conv is a cross-correlation with zeros around the input") {
  Bench bench(GENERATE(DType::Float32, DType::Float64));
  const Array out = bench.blank({1, 1, 3});
  bench.run(Conv{out,
                 bench.of({1, 1, 5}, {1, 2, 3, 4, 5}),
                 bench.of({1, 1, 2}, {10, 1}),
                 bench.of({1}, {100}),
                 {{2}, {1}, {2}}});
  CHECK(values_of(out) == Values{102, 124, 140});
}

TEST_CASE("the reference convolution's gradients are its slopes") {
  Bench bench(DType::Float64);
  const ConvRun conv(bench, {{2, 4, 5, 4}, {6, 2, 2, 3}, {2, 6, 3, 4}, {{2, 1}, {1, 1}, {2, 1}, 2}});
  conv.on(bench);
  expect_gradients([&] { bench.run(conv.forward); }, conv.forward.out, conv.data.grad_out,
                   {conv.forward.in, conv.forward.weight, conv.forward.bias},
                   {conv.data.grad_in, conv.weights.grad_weight, conv.weights.grad_bias});
}

TEST_CASE("fast convolutions agree with the reference") {
  const ConvCase shapes = GENERATE(values<ConvCase>({
      {{3, 1, 9, 8}, {16, 1, 3, 3}, {3, 16, 9, 8}, {{1, 1}, {1, 1}, {1, 1}}},
      {{2, 16, 8, 8}, {32, 16, 3, 3}, {2, 32, 4, 4}, {{2, 2}, {1, 1}, {1, 1}}},
      {{2, 17, 7, 9}, {19, 17, 3, 3}, {2, 19, 7, 9}, {{1, 1}, {1, 1}, {1, 1}}},
      {{2, 16, 6, 5}, {21, 16, 1, 1}, {2, 21, 6, 5}, {{1, 1}, {0, 0}, {1, 1}}},
      {{2, 8, 6, 6}, {9, 8, 1, 1}, {2, 9, 3, 3}, {{2, 2}, {0, 0}, {1, 1}}},
      {{2, 5, 6, 8}, {12, 5, 2, 2}, {2, 12, 3, 4}, {{2, 2}, {0, 0}, {1, 1}}},
      {{2, 6, 9, 9}, {4, 3, 3, 2}, {2, 4, 3, 8}, {{3, 1}, {1, 1}, {2, 3}, 2}},
      {{2, 10, 6, 6}, {10, 1, 3, 3}, {2, 10, 6, 6}, {{1, 1}, {1, 1}, {1, 1}, 10}},
      {{2, 120, 9, 11}, {120, 1, 5, 5}, {2, 120, 9, 11}, {{1, 1}, {2, 2}, {1, 1}, 120}},
      {{3, 24, 10, 9}, {24, 1, 5, 4}, {3, 24, 5, 2}, {{2, 3}, {2, 0}, {1, 1}, 24}},
      {{2, 8, 2, 3}, {8, 1, 7, 7}, {2, 8, 2, 5}, {{1, 1}, {3, 4}, {1, 1}, 8}},
      {{2, 19, 9, 15}, {19, 1, 3, 3}, {2, 19, 5, 8}, {{2, 2}, {1, 1}, {1, 1}, 19}},
      {{2, 17, 5, 40}, {17, 1, 2, 5}, {2, 17, 2, 21}, {{3, 2}, {1, 3}, {1, 1}, 17}},
      {{3, 70, 8, 18}, {70, 1, 7, 7}, {3, 70, 4, 6}, {{2, 2}, {3, 0}, {1, 1}, 70}},
      {{2, 16, 3, 3}, {16, 1, 3, 3}, {2, 16, 9, 9}, {{1, 1}, {4, 4}, {1, 1}, 16}},
      {{2, 16, 4, 12}, {16, 1, 2, 9}, {2, 16, 3, 12}, {{1, 1}, {0, 4}, {1, 1}, 16}},
      {{2, 16, 7, 6}, {130, 16, 3, 3}, {2, 130, 4, 3}, {{2, 2}, {1, 1}, {1, 1}}},
      {{2, 17, 2, 3}, {128, 17, 1, 2}, {2, 128, 4, 8}, {{1, 1}, {1, 3}, {1, 1}}},
      {{2, 3, 9, 11}, {65, 3, 4, 2}, {2, 65, 2, 4}, {{4, 3}, {0, 0}, {1, 1}}},
      {{2, 5, 6, 8}, {64, 5, 2, 2}, {2, 64, 3, 4}, {{2, 2}, {0, 0}, {1, 1}}},
      {{2, 32, 45}, {32, 1, 31}, {2, 32, 45}, {{1}, {15}, {1}, 32}},
      {{2, 16, 30}, {16, 1, 8}, {2, 16, 15}, {{2}, {3}, {1}, 16}},
      {{2, 19, 20}, {19, 1, 11}, {2, 19, 10}, {{1}, {0}, {1}, 19}},
      {{2, 16, 3, 9}, {16, 1, 2, 6}, {2, 16, 2, 14}, {{1, 1}, {0, 5}, {1, 1}, 16}},
      {{2, 16, 7}, {20, 16, 1}, {2, 20, 7}, {{1}, {0}, {1}}},
      {{2, 1, 50}, {64, 1, 16}, {2, 64, 3}, {{16}, {0}, {1}}},
      {{2, 3, 11}, {5, 3, 4}, {2, 5, 11}, {{1}, {1}, {1}}},
      {{2, 3, 4}, {5, 3, 2}, {2, 5, 9}, {{1}, {3}, {1}}},
      {{1, 2, 4, 5, 5}, {3, 2, 2, 3, 3}, {1, 3, 3, 3, 2}, {{1, 2, 2}, {0, 1, 0}, {1, 1, 1}}},
      {{2, 4, 5, 6, 7}, {6, 2, 2, 3, 2}, {2, 6, 3, 2, 3}, {{2, 1, 3}, {1, 1, 2}, {2, 3, 2}, 2}},
      {{0, 2, 4}, {3, 2, 2}, {0, 3, 3}, {{1}, {0}, {1}}},
  }));
  CAPTURE(to_string(shapes.in), to_string(shapes.weight));
  expect_agreement([&](Bench& bench) {
    ConvRun conv(bench, shapes);
    conv.data.bias = bench.random({shapes.in[1]});
    return conv.on(bench);
  });
}

TEST_CASE("large convolutions are accurate, and a NaN or an infinity reaches only what depends on it") {
  const ConvCase shapes = GENERATE(values<ConvCase>({
      {{3, 16, 16, 16}, {16, 16, 3, 3}, {3, 16, 16, 16}, {{1, 1}, {1, 1}, {1, 1}}},
      {{4, 13, 13, 15}, {21, 13, 3, 3}, {4, 21, 11, 19}, {{1, 1}, {0, 3}, {1, 1}}},
      {{16, 40, 4, 4}, {75, 40, 3, 3}, {16, 75, 4, 4}, {{1, 1}, {1, 1}, {1, 1}}},
      {{3, 16, 16, 16}, {16, 1, 5, 5}, {3, 16, 16, 16}, {{1, 1}, {2, 2}, {1, 1}, 16}},
      {{3, 16, 9, 7}, {16, 1, 3, 3}, {3, 16, 5, 4}, {{2, 2}, {1, 1}, {1, 1}, 16}},
      {{2, 3, 47, 40}, {64, 3, 7, 7}, {2, 64, 24, 20}, {{2, 2}, {3, 3}, {1, 1}}},
      {{3, 9, 16, 33}, {40, 9, 5, 6}, {3, 40, 16, 15}, {{1, 2}, {2, 1}, {1, 1}}},
      {{7, 136, 4, 4}, {70, 136, 3, 3}, {7, 70, 4, 4}, {{1, 1}, {1, 1}, {1, 1}}},
      {{2, 16, 8, 8}, {128, 16, 3, 3}, {2, 128, 4, 4}, {{2, 2}, {1, 1}, {1, 1}}},
  }));
  // In one case the edge meets the padding, which some of cuDNN's kernels multiply and others skip.
  static constexpr int kNowhere = -1, kAtTheEdge = 105, kInside = 106;
  const int place = GENERATE(kNowhere, kAtTheEdge, kInside);
  if (place == kAtTheEdge && !Bench().backend->is_host()) return;
  expect_agreement(
      [&](Bench& bench) {
        const ConvRun conv(bench, shapes);
        if (place != kNowhere) {
          set(conv.forward.in, 100, kInf);
          set(conv.data.grad_out, place, kNaN);
        }
        return conv.on(bench);
      },
      5e-4);
}

TEST_CASE("a convolution whose patches fill several matrices gives each sample what it gives it alone") {
  Bench bench(DType::Float32, Strides::ChannelsLast);
  const ConvRun whole(bench, {{3, 16, 60, 60}, {128, 16, 5, 5}, {3, 128, 30, 30}, {{2, 2}, {2, 2}, {1, 1}}});
  const std::vector<Array> results = whole.on(bench);
  const Array total = bench.blank(whole.forward.weight.shape);
  bench.run(Fill{total, 0});
  for (int sample = 0; sample < 3; ++sample) {
    const auto own = [&](const Array& images) { return narrowed(images, 0, sample, 1); };
    ConvRun alone(bench, {own(results[1]).shape, total.shape, own(results[0]).shape, whole.forward.geometry});
    alone.forward.in = alone.weights.in = own(whole.forward.in);
    alone.forward.weight = alone.data.weight = whole.forward.weight;
    alone.forward.bias = whole.forward.bias;
    alone.data.grad_out = alone.weights.grad_out = own(whole.data.grad_out);
    const std::vector<Array> parts = alone.on(bench);
    for (const int image : {0, 1})
      expect_close(values_of(own(results[image])), values_of(parts[image]), 5e-4);
    bench.run(Map{MapOp::Add, total, total, parts[2]});
  }
  expect_close(values_of(results[2]), values_of(total), 5e-4);
}

TEST_CASE("MaxPool takes NaN, or else the first of equals") {
  Bench bench;
  const Array out = bench.blank({1, 1, 4}), indices = bench.blank({1, 1, 4}, DType::Int64);
  bench.run(MaxPool{out, indices, bench.of({1, 1, 7}, {-kInf, 2, 2, kNaN, 9, 1, 3}), {{2}, {2}, {1}, {1}}});
  expect_close(values_of(out), {-kInf, 2, kNaN, 3});
  CHECK(values_of(indices) == Values{0, 1, 3, 6});
}

TEST_CASE("AvgPool counts the padding, but not what ceil_mode adds") {
  Bench bench;
  AvgPool pool{bench.blank({1, 1, 3}), bench.of({1, 1, 4}, {3, 6, 9, 12}), {{3}, {2}, {1}}};
  bench.run(pool);
  expect_close(values_of(pool.out), {3, 9, 6});
  pool.count_padding = false;
  bench.run(pool);
  expect_close(values_of(pool.out), {4.5, 9, 12});
  pool.window = {.adaptive = true};
  bench.run(pool);
  expect_close(values_of(pool.out), {4.5, 7.5, 10.5});
}

TEST_CASE("pooling agrees with the reference, and its gradient is its transpose") {
  const auto [window, plane] = GENERATE(table<PoolWindow, Dims>({{{{2, 2}, {2, 2}, {0, 0}, {1, 1}}, {3, 2}},
                                                                 {{{3, 3}, {2, 1}, {1, 1}, {1, 1}}, {3, 5}},
                                                                 {{{2, 2}, {3, 1}, {1, 0}, {2, 3}}, {2, 2}},
                                                                 {{.adaptive = true}, {7, 8}},
                                                                 {{.adaptive = true}, {1, 1}},
                                                                 {{.adaptive = true}, {4, 2}}}));
  const Dims pooled{2, GENERATE(19, 24), plane[0], plane[1]};
  expect_agreement([window = window, pooled](Bench& bench) {
    const Array in = bench.random({2, pooled[1], 6, 5}), grad_out = bench.random(pooled);
    const Array indices = bench.blank(pooled, DType::Int32), most = bench.blank(pooled),
                mean = bench.blank(pooled);
    const Array grad_most = bench.blank(in.shape), grad_mean = bench.blank(in.shape);
    bench.run(MaxPool{most, indices, in, window});
    bench.run(MaxPoolBackward{grad_most, grad_out, indices, window});
    bench.run(AvgPool{mean, in, window});
    bench.run(AvgPool{.out = grad_mean, .in = grad_out, .window = window, .backward = true});
    if (bench.dtype == DType::Float64) {
      expect_close({dot(grad_most, in), dot(grad_mean, in)}, {dot(grad_out, most), dot(grad_out, mean)});
    }
    return std::vector{most, indices, mean, grad_most, grad_mean};
  });
}

TEST_CASE("Resample places its samples as PyTorch's interpolate does") {
  const auto resized = [](ResampleMode mode, bool align_corners) {
    Bench bench;
    const Array out = bench.blank({1, 5}), in = bench.of({1, 3}, {1, 2, 6});
    const Array grad_out = bench.random(out.shape), grad_in = bench.blank(in.shape);
    bench.run(Resample{out, in, 1, mode, align_corners});
    bench.run(Resample{grad_in, grad_out, 1, mode, align_corners, 0, true});
    expect_close({dot(grad_in, in)}, {dot(grad_out, out)});
    return values_of(out);
  };
  expect_close(resized(ResampleMode::Nearest, false), {1, 1, 2, 2, 6});
  expect_close(resized(ResampleMode::NearestExact, false), {1, 1, 2, 6, 6});
  expect_close(resized(ResampleMode::Linear, false), {1, 1.4, 2, 4.4, 6});
  expect_close(resized(ResampleMode::Linear, true), {1, 1.5, 2, 4, 6});
  expect_close(resized(ResampleMode::Cubic, true), {1, 1.125, 2, 4.09375, 6});
}

TEST_CASE("GridSample reads zeros or the border outside the image, however far") {
  const std::int64_t rows = GENERATE(1, 9);
  const auto sampled = [rows](bool nearest, bool border) {
    Bench bench;
    const Array row = bench.of({5, 2}, {0.5, -1, 2, 1, -1e30, 1e30, kNaN, 0, -1, -1});
    const Array points = broadcast(row, {1, rows, 5, 2}), out = bench.blank({1, 1, rows, 5});
    bench.run(GridSample{out, bench.of({1, 1, 2, 2}, {1, 2, 3, 4}), {points, nearest, border, true}});
    return values_of(narrowed(out, 2, rows - 1, 1));
  };
  expect_close(sampled(false, false), {1.75, 2, 0, kNaN, 1});
  expect_close(sampled(false, true), {1.75, 4, 3, kNaN, 1});
  expect_close(sampled(true, false), {2, 0, 0, 0, 1});
}

TEST_CASE("GridSample and its gradients agree with the reference") {
  const bool nearest = GENERATE(false, true), border = GENERATE(false, true);
  expect_agreement([&](Bench& bench) {
    const SampleGrid grid{bench.random({2, 23, 25, 2}, -1.25, 1.25), nearest, border};
    const Array in = bench.random({2, 3, 16, 8}), out = bench.blank({2, 3, 23, 25});
    const Array grad_in = bench.blank(in.shape), grad_points = bench.blank(grid.points.shape);
    bench.run(GridSample{out, in, grid});
    bench.run(GridSampleBackward{grad_in, grad_points, bench.random(out.shape), in, grid});
    return std::vector{out, grad_in, grad_points};
  });
}

}  // namespace
}  // namespace culprit::kernels::testing
