#include <cmath>

#include "tests/kernels/harness.h"

namespace culprit::kernels::testing {
namespace {

using enum ReduceOp;

double reduced(ReduceOp op, const Values& values) {
  Bench bench;
  const Array out = bench.blank({1});
  bench.run(Reduce{op, out, bench.of({static_cast<std::int64_t>(values.size())}, values)});
  return values_of(out)[0];
}

TEST_CASE("each ReduceOp computes what its name says") {
  Values results, empty;
  for (const ReduceOp op : {Sum, Prod, Max, Min, SumSquares, SumAbs, MaxAbs, Any, All, CountNonzero}) {
    results.push_back(reduced(op, {2, -3, 0, 1, 1, 1, 1, 1, 1, 1, 1}));
    empty.push_back(reduced(op, {}));
  }
  CHECK(results == Values{7, 0, 2, -3, 21, 13, 3, 1, 0, 10});
  CHECK(empty == Values{0, 1, -kInf, kInf, 0, 0, 0, 0, 1, 0});
}

TEST_CASE("Any and All see a single exception in a mask's row") {
  Bench bench(DType::Bool, GENERATE(Strides::Contiguous, Strides::Gapped));
  Values values(140, 0);
  values.resize(280, 1);
  values[139] = 1;
  values[140] = 0;
  const Array mask = bench.of({4, 70}, values), out = bench.blank({4, 1});
  bench.run(Reduce{Any, out, mask});
  CHECK(values_of(out) == Values{0, 1, 1, 1});
  bench.run(Reduce{All, out, mask});
  CHECK(values_of(out) == Values{0, 0, 0, 1});
  const Array counts = bench.blank({4, 1}, DType::Int64);
  bench.run(Reduce{CountNonzero, counts, mask});
  CHECK(values_of(counts) == Values{0, 1, 69, 70});
}

TEST_CASE("reductions pass NaN on from any place") {
  for (const ReduceOp op : {Sum, Prod, Max, Min, SumSquares, MaxAbs}) {
    for (int place = 0; place < 171; place += 5) {
      Values values(171, 1);
      values[place] = kNaN;
      expect_close({reduced(op, values)}, {kNaN});
    }
  }
}

TEST_CASE("Reduce sums over any set of axes, in any layout") {
  const Dims shape = GENERATE(Dims{5, 3, 4, 7}, Dims{2, 21, 31, 19}, Dims{3, 1, 2, 1100}, Dims{9, 24, 31, 8},
                              Dims{40, 2, 3, 25});
  Bench bench(DType::Float32, GENERATE(Strides::Contiguous, Strides::ChannelsLast, Strides::Gapped));
  const Array in = bench.random(shape);
  const Values values = values_of(in);
  for (int folded = 0; folded < 16; ++folded) {
    Dims kept = shape;
    for (int axis = 0; axis < 4; ++axis) kept[axis] = (folded >> axis & 1) != 0 ? 1 : shape[axis];
    Values expected(kept.product());
    const Dims s = broadcast(contiguous_array(nullptr, in.dtype, kept), shape).strides;
    for (std::int64_t i = 0, n = shape[3], m = shape[2], l = shape[1]; i < in.numel(); ++i) {
      expected[i / n / m / l * s[0] + i / n / m % l * s[1] + i / n % m * s[2] + i % n * s[3]] +=
          values[i] / 4;
    }
    const Array out = bench.blank(kept);
    bench.run(Reduce{Sum, out, in, 4});
    CAPTURE(folded);
    expect_close(values_of(out), expected);
  }
}

TEST_CASE("a long sum keeps its precision, and a mean of halves does not overflow") {
  Bench bench(DType::Float16);
  const Array mean = bench.blank({1}), total = bench.blank({1}, DType::Float32);
  bench.run(Reduce{Sum, mean, broadcast(bench.of({1}, {60000}), {1000}), 1000});
  CHECK(values_of(mean) == Values{60000});
  bench.run(Reduce{Sum, total, broadcast(bench.of({1}, {0.1}, DType::Float32), {3'000'000})});
  expect_close(values_of(total), {300'000}, 1e-5);
}

TEST_CASE("ArgReduce takes the first of equals, and NaN before all") {
  Bench bench;
  const Array in = bench.of({3, 2}, {1, 5, 4, kNaN, 4, kNaN});
  const Array values = bench.blank({1, 2}), indices = bench.blank({1, 2}, DType::Int64);
  bench.run(ArgReduce{values, indices, in, 0, true});
  expect_close(values_of(values), {4, kNaN});
  CHECK(values_of(indices) == Values{1, 1});
  bench.run(ArgReduce{{}, indices, in, 0, false});
  CHECK(values_of(indices) == Values{0, 1});
}

TEST_CASE("ArgReduce keeps those rules down the columns of wide matrices") {
  const bool largest = GENERATE(true, false);
  expect_agreement([&](Bench& bench) {
    const Array in = bench.random({3, 11, 1100}, 0, 0.1), values = bench.blank({3, 1, 1100});
    const Array indices = bench.blank(values.shape, DType::Int64);
    for (const std::int64_t place : {5, 1106, 3306}) set(in, place, kNaN);
    bench.run(ArgReduce{values, indices, in, 1, largest});
    return std::vector{values, indices};
  });
}

TEST_CASE("Cumulate runs either way") {
  Bench bench(DType::Int64);
  const Array in = bench.of({3, 2}, {1, 2, 3, 4, 5, 6}), out = bench.blank({3, 2});
  bench.run(Cumulate{Sum, out, in, 0});
  CHECK(values_of(out) == Values{1, 2, 4, 6, 9, 12});
  bench.run(Cumulate{Prod, out, in, 1, true});
  CHECK(values_of(out) == Values{2, 2, 12, 4, 30, 6});
}

TEST_CASE("Cumulate goes down the columns of wide matrices") {
  const bool reverse = GENERATE(false, true);
  expect_agreement([&](Bench& bench) {
    const Array in = bench.random({3, 11, 1100}), sums = bench.blank(in.shape), peaks = bench.blank(in.shape);
    bench.run(Cumulate{Sum, sums, in, 1, reverse});
    bench.run(Cumulate{Max, peaks, in, 0, reverse});
    return std::vector{sums, peaks};
  });
}

TEST_CASE("a running extreme is at the last of equals, and stays NaN") {
  Bench bench;
  const Array in = bench.of({6}, {1, 3, 2, 3, kNaN, 9}), out = bench.blank({6}),
              places = bench.blank({6}, DType::Int64);
  bench.run(Cumulate{.op = Max, .out = out, .in = in, .places = places});
  expect_close(values_of(out), {1, 3, 3, 3, kNaN, kNaN});
  CHECK(values_of(places) == Values{0, 1, 1, 3, 4, 4});
}

TEST_CASE("ArgReduce keeps those rules along a long axis") {
  constexpr std::int64_t kLength = 9000;
  Bench bench;
  const Array in = bench.random({3, kLength}), values = bench.blank({3, 1});
  const Array indices = bench.blank({3, 1}, DType::Int64);
  const bool largest = GENERATE(true, false);
  const double extreme = largest ? 7 : -7;
  for (const std::int64_t place : {std::int64_t{5000}, kLength - 1, kLength + 3, 3 * kLength - 1})
    set(in, place, extreme);
  for (const std::int64_t place : {kLength + 4100, kLength + 8500}) set(in, place, kNaN);
  bench.run(ArgReduce{values, indices, in, 1, largest});
  expect_close(values_of(values), {extreme, kNaN, extreme});
  CHECK(values_of(indices) == Values{5000, 4100, kLength - 1});
}

TEST_CASE("Cumulate carries its total along a long axis") {
  const ReduceOp op = GENERATE(Sum, Max);
  const bool reverse = GENERATE(false, true);
  Bench bench;
  const Array in = bench.random({5003, 2}), out = bench.blank(in.shape);
  bench.run(Cumulate{op, out, in, 0, reverse});
  Values expected = values_of(in);
  if (reverse) std::ranges::reverse(expected);
  for (std::size_t i = 2; i < expected.size(); ++i)
    expected[i] = op == Sum ? expected[i - 2] + expected[i] : std::max(expected[i - 2], expected[i]);
  if (reverse) std::ranges::reverse(expected);
  CHECK(values_of(out) == expected);
}

TEST_CASE("a running product stays zero, however large the factors after it") {
  Bench bench;
  Values factors(1000, 1e30);
  factors[0] = 0;
  const Array out = bench.blank({1000});
  bench.run(Cumulate{Prod, out, bench.of({1000}, factors), 0});
  CHECK(values_of(out) == Values(1000, 0));
}

TEST_CASE("Sort orders long lines as a stable comparison sort does") {
  const DType dtype = GENERATE(DType::Float32, DType::Float64, DType::Int64);
  const bool descending = GENERATE(false, true);
  const Values kinds = dtype == DType::Int64
                           ? Values{3, -1, 0, 0x1p40, -0x1p40, 256, -256}
                           : Values{kNaN, -kNaN, 0.0, -0.0, kInf, -kInf, -1.5, 1.5, -2, 0x1p-140};
  Values line, order;
  for (int i = 0; i < 300; ++i) {
    line.push_back(kinds[i * i % 31 % kinds.size()]);
    order.push_back(i);
  }
  std::ranges::stable_sort(order, [&](int i, int j) {
    const double a = line[descending ? j : i], b = line[descending ? i : j];
    return a < b || (!std::isnan(a) && std::isnan(b));
  });
  Bench bench(dtype);
  const Array indices = bench.blank({300}, DType::Int64);
  bench.run(Sort{{}, indices, bench.of({300}, line), 0, descending});
  CHECK(values_of(indices) == order);
}

TEST_CASE("Sort is stable, puts NaN last, and stops at the top k") {
  Bench bench;
  const Array in = bench.of({5, 1}, {2, kNaN, -1, 2, kInf}), indices = bench.blank({5, 1}, DType::Int64);
  bench.run(Sort{{}, indices, in, 0});
  CHECK(values_of(indices) == Values{2, 0, 3, 4, 1});
  bench.run(Sort{{}, indices, in, 0, true});
  CHECK(values_of(indices) == Values{1, 4, 0, 3, 2});

  const Array many = bench.random({1, 200}), top = bench.blank({1, 3});
  bench.run(Sort{top, bench.blank({1, 3}, DType::Int64), many, 1, true});
  Values sorted = values_of(many);
  std::sort(sorted.rbegin(), sorted.rend());
  CHECK(values_of(top) == Values(sorted.begin(), sorted.begin() + 3));
}

}  // namespace
}  // namespace culprit::kernels::testing
