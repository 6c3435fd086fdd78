#include "tests/kernels/harness.h"

namespace culprit::kernels::testing {
namespace {

TEST_CASE("Gather picks elements, counting negative indices from the end") {
  Bench bench(GENERATE(DType::UInt8, DType::Float16, DType::Float32, DType::Int64), Strides::Reversed);
  const Array out = bench.blank({2, 2});
  bench.run(
      Gather{out, bench.of({2, 3}, {1, 2, 3, 4, 5, 6}), bench.of({2, 2}, {2, 0, -2, 1}, DType::Int32), 1});
  CHECK(values_of(out) == Values{3, 1, 5, 5});
}

TEST_CASE("Scatter combines repeated indices in order") {
  const auto scattered = [](ScatterOp op, std::optional<std::int64_t> skipped = {}) {
    Bench bench;
    const Array out = bench.of({3}, {1, 1, 1});
    bench.run(Scatter{op, out, bench.of({3}, {5, 2, 3}), bench.of({3}, {2, 0, 2}, DType::Int64), 0, skipped});
    return values_of(out);
  };
  CHECK(scattered(ScatterOp::Assign) == Values{2, 1, 3});
  CHECK(scattered(ScatterOp::Add) == Values{3, 1, 9});
  CHECK(scattered(ScatterOp::Mul) == Values{2, 1, 15});
  CHECK(scattered(ScatterOp::Max) == Values{2, 1, 5});
  CHECK(scattered(ScatterOp::Min) == Values{1, 1, 1});
  CHECK(scattered(ScatterOp::Add, 2) == Values{3, 1, 1});
}

TEST_CASE("moving whole rows gives what moving elements does") {
  const int axis = GENERATE(0, 1);
  expect_agreement([&](Bench& bench) {
    Dims shape{4, 5, 3, 11}, index_shape{1, 1, 1, 1};
    const Array table = bench.random(shape);
    shape[axis] = index_shape[axis] = 9;
    const Array rows = bench.blank(shape), index = bench.random(index_shape, 0, 4, DType::Int64);
    bench.run(Gather{rows, table, index, axis});
    bench.run(Scatter{ScatterOp::Add, table, bench.random(shape), index, axis});
    return std::vector{rows, table};
  });
}

TEST_CASE("Gather follows indices that run up and down") {
  Values places{3, 2, 1, 7, 7};
  for (int i = 0; i < 30; ++i) places.push_back(i);
  for (int i = -1; i >= -30; --i) places.push_back(i);
  Bench bench;
  const Array table = bench.random({20, 30}), out = bench.blank({20, 65});
  bench.run(Gather{out, table, bench.of({1, 65}, places, DType::Int64), 1});
  const Values all = values_of(table);
  Values wanted;
  for (int row = 0; row < 20; ++row) {
    for (const double place : places) wanted.push_back(all[30 * row + (static_cast<int>(place) + 30) % 30]);
  }
  CHECK(values_of(out) == wanted);
}

TEST_CASE("Gather takes a few columns from some of a tall table's rows") {
  Bench bench;
  const Array table = bench.random({300, 5}), out = bench.blank({200, 3});
  bench.run(Gather{out, table, bench.of({1, 3}, {2, -1, 0}, DType::Int64), 1});
  const Values all = values_of(table);
  Values wanted;
  for (int row = 0; row < 200; ++row) {
    for (const int column : {2, 4, 0}) wanted.push_back(all[5 * row + column]);
  }
  CHECK(values_of(out) == wanted);
}

TEST_CASE("Scatter keeps its order along long lines, with negative and skipped indices") {
  const ScatterOp op = GENERATE(ScatterOp::Assign, ScatterOp::Add, ScatterOp::Max);
  const Dims index_shape = GENERATE(Dims{1, 300, 1}, Dims{2, 300, 9});
  expect_agreement([&](Bench& bench) {
    const Array table = bench.random({2, 40, 9});
    bench.run(Scatter{op, table, bench.random({2, 300, 9}), bench.random(index_shape, -30, 30, DType::Int64),
                      1, 3});
    return std::vector{table};
  });
}

TEST_CASE("Scatter counts many labels into few bins") {
  Bench bench(DType::Int64);
  const Array labels = bench.random({2051}, -7, 6), bins = bench.of({7}, Values(7, 10));
  bench.run(Scatter{ScatterOp::Add, bins, broadcast(bench.of({1}, {2}), labels.shape), labels});
  Values wanted(7, 10);
  for (const double label : values_of(labels)) wanted[static_cast<int>(label + 7) % 7] += 2;
  expect_close(values_of(bins), wanted, 0);
}

TEST_CASE("Gather shares one long line among threads") {
  expect_agreement([](Bench& bench) {
    const Array out = bench.blank({20001});
    bench.run(Gather{out, bench.random({50}), bench.random(out.shape, 0, 50, DType::Int64), 0});
    return std::vector{out};
  });
}

TEST_CASE("SumRows weighs rows, skips one index, and gives an empty bag zeros") {
  Bench bench(GENERATE(DType::Float16, DType::Float32), Strides::Reversed);
  const Array out = bench.blank({3, 2}), table = bench.of({3, 2}, {1, 2, kNaN, kNaN, 10, 20});
  bench.run(SumRows{out, table, bench.of({4}, {0, 1, 2, 2}, DType::Int32),
                    bench.of({4}, {0, 3, 3, 4}, DType::Int64), bench.of({4}, {2, 1, -1, 3}), 1});
  CHECK(values_of(out) == Values{-8, -16, 0, 0, 30, 60});
}

TEST_CASE("Nonzero and SearchSorted") {
  Bench bench(DType::Float32, Strides::Reversed);
  const Array out = bench.blank({1, 3}, DType::Int64);
  bench.run(Nonzero{slice(out, 0), bench.of({2, 3}, {0, 2, 0, kNaN, -1, 0})});
  CHECK(values_of(out) == Values{1, 3, 4});
  SearchSorted search{out, bench.of({1, 4}, {1, 3, 3, 5}), bench.of({1, 3}, {3, 0, 9})};
  bench.run(search);
  CHECK(values_of(out) == Values{1, 0, 4});
  search.right = true;
  bench.run(search);
  CHECK(values_of(out) == Values{3, 0, 4});
}

}  // namespace
}  // namespace culprit::kernels::testing
