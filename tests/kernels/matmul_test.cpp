#include "tests/kernels/harness.h"

namespace culprit::kernels::testing {
namespace {

TEST_CASE("MatMul scales the product and the addend") {
  Bench bench(GENERATE(DType::Float32, DType::Float64, DType::Int64));
  const Array out = bench.blank({2, 2}), a = bench.of({2, 3}, {1, 2, 3, 4, 5, 6});
  bench.run(MatMul{out, a, transposed(a), bench.of({2}, {1, -1}), 2, 10});
  CHECK(values_of(out) == Values{38, 54, 74, 144});
  bench.run(MatMul{out, a, transposed(a), out, -2});
  CHECK(values_of(out) == Values{10, -10, 10, -10});
}

TEST_CASE("MatMul agrees with the reference for odd sizes and transposed factors") {
  const auto [m, n, k] = GENERATE(table<int, int, int>({{1, 1, 1},
                                                        {7, 10, 33},
                                                        {13, 1, 40},
                                                        {6, 1, 7},
                                                        {5, 1, 130},
                                                        {9, 3, 131},
                                                        {2, 11, 200},
                                                        {1, 37, 9},
                                                        {3, 301, 40},
                                                        {64, 48, 20},
                                                        {25, 70, 530},
                                                        {150, 19, 3},
                                                        {20, 32, 300},
                                                        {3, 4, 0}}));
  CAPTURE(m, n, k);
  expect_agreement([m = m, n = n, k = k](Bench& bench) {
    const Array biased = bench.blank({m, n}), accumulated = bench.random({m, n});
    bench.run(MatMul{biased, bench.random({m, k}), transposed(bench.random({n, k})), bench.random({n})});
    bench.run(
        MatMul{accumulated, transposed(bench.random({k, m})), bench.random({k, n}), accumulated, 0.5, 2});
    return std::vector{biased, accumulated};
  });
}

TEST_CASE("MatMul broadcasts batches, and takes heads cut from wider rows") {
  expect_agreement([](Bench& bench) {
    const auto heads = [](const Array& rows) { return permuted(rows, {0, 2, 1, 3}); };
    const Array q = heads(bench.random({3, 9, 4, 16})), scores = bench.blank({3, 4, 9, 9});
    const Array mixed = heads(bench.blank({3, 9, 4, 16})), shared = bench.blank({3, 4, 9, 5});
    bench.run(MatMul{scores, q, transposed(q), bench.random({3, 1, 1, 9}), 0.25});
    bench.run(MatMul{mixed, bench.random({9, 9}), q});
    bench.run(MatMul{shared, bench.random({3, 4, 9, 6}), bench.random({6, 5})});
    return std::vector{scores, mixed, shared};
  });
}

TEST_CASE("MatMul gives float32 scores from halves, with one mask for all heads") {
  expect_agreement([](Bench& bench) {
    const DType wide = std::max(bench.dtype, DType::Float32);
    bench.strides = Strides::Contiguous;
    const Array scores = bench.blank({2, 3, 32, 32}, wide), mask = bench.random({32, 32}, -2, 2, wide);
    set(mask, 37, -kInf);
    bench.run(
        MatMul{scores, bench.random({2, 3, 32, 16}), transposed(bench.random({2, 3, 32, 16})), mask, 0.25});
    return std::vector{scores};
  });
}

TEST_CASE("MatMul's bias hides no NaN and no infinity") {
  expect_agreement([](Bench& bench) {
    bench.strides = Strides::Contiguous;
    const Array out = bench.blank({32, 16}), a = bench.random({32, 16});
    set(a, 20, kNaN);
    set(a, 70, -kInf);
    bench.run(MatMul{out, a, transposed(bench.random({16, 16})), bench.random({16})});
    return std::vector{out};
  });
}

TEST_CASE("a NaN or an infinity in MatMul spoils its own row or column and no other") {
  expect_agreement([](Bench& bench) {
    const Array out = bench.blank({9, 21}), a = bench.random({9, 7}), b = bench.random({7, 21});
    set(a, 20, kNaN);
    set(b, 146, kInf);
    bench.run(MatMul{out, a, b});
    return std::vector{out};
  });
}

}  // namespace
}  // namespace culprit::kernels::testing
