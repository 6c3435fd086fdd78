#include "kernels/portable/random.h"

#include <numeric>

#include "tests/kernels/harness.h"

namespace culprit::kernels::testing {
namespace {

Values drawn(Distribution distribution, double a, double b, DType dtype = DType::Float32,
             RandomStream stream = {7, 1}) {
  Bench bench(dtype);
  const Array out = bench.blank({100'003});
  bench.run(Random{distribution, out, stream, a, b});
  return values_of(out);
}

double mean_product(const Values& a, const Values& b, int lag = 0) {
  return std::inner_product(a.begin() + lag, a.end(), b.begin(), 0.) / a.size();
}

/// The means of x and of x^2.
Values moments(const Values& values) {
  return {mean_product(values, Values(values.size(), 1)), mean_product(values, values)};
}

TEST_CASE("Philox gives the published answer for a counter and a key of zeros") {
  const auto [a, b, c, d] = portable::philox_block({}, 0, 0);
  CHECK(std::vector{a, b, c, d} == std::vector{0x6627e8d5U, 0xe169c58dU, 0xbc57ac4cU, 0x9b00dbd8U});
}

TEST_CASE("distributions have the right moments and bounds") {
  expect_close(moments(drawn(Distribution::Uniform, -1, 3)), {1, 7. / 3}, 0.01);
  expect_close(moments(drawn(Distribution::Normal, 1, 2)), {1, 5}, 0.01);
  expect_close(moments(drawn(Distribution::Bernoulli, 0.3, 0, DType::Bool)), {0.3, 0.3}, 0.005);
  expect_close(moments(drawn(Distribution::Exponential, 2, 0)), {0.5, 0.5}, 0.01);
  expect_close(moments(drawn(Distribution::Integer, -1, 3, DType::Int64)), {0.5, 1.5}, 0.01);
  CHECK(std::ranges::max(drawn(Distribution::Uniform, 0, 1, DType::BFloat16)) < 1);
}

TEST_CASE("draws are uncorrelated within a stream and between streams") {
  const Values values = drawn(Distribution::Normal, 0, 1);
  for (const int lag : {1, 64, 128, 256}) CHECK(std::abs(mean_product(values, values, lag)) < 0.015);
  for (const RandomStream other : {RandomStream{7, 2}, RandomStream{8, 1}}) {
    CHECK(std::abs(mean_product(values, drawn(Distribution::Normal, 0, 1, DType::Float32, other))) < 0.015);
  }
}

TEST_CASE("draws go by logical index, whatever the layout, dtype or device") {
  expect_agreement([](Bench& bench) {
    const Array normal = bench.blank({5, 30, 71}), dropped = bench.blank(normal.shape);
    const Array integers = bench.blank(normal.shape, DType::Int32);
    bench.run(Random{Distribution::Normal, normal, {3, 4}});
    bench.run(Random{Distribution::Integer, integers, {3, 5}, 0, 1000});
    bench.run(Dropout{dropped, bench.random(normal.shape), 0.3, {3, 6}});
    return std::vector{normal, integers, dropped};
  });
}

TEST_CASE("an integer is the exact remainder of its bits") {
  constexpr std::uint64_t kMost = ~std::uint64_t{0};
  for (const std::uint64_t range :
       std::initializer_list<std::uint64_t>{1, 2, 5, 1000003, kMost / 2 + 2, kMost}) {
    const portable::IntegerBody body{.range = range};
    for (const std::uint64_t bits : {range - 1, range, kMost / range * range, kMost / 3, kMost})
      CHECK(body.reduced(bits) == bits % range);
  }
}

TEST_CASE("Dropout keeps the mean, and hides no NaN") {
  Bench bench;
  const Array values = bench.of({50'000}, Values(50'000, 1));
  bench.run(Dropout{values, values, 0.2, {1, 1}});
  expect_close(moments(values_of(values)), {1, 1.25}, 0.005);
  const Array few = bench.of({2}, {3, kNaN});
  bench.run(Dropout{few, few, 1, {1, 2}});
  expect_close(values_of(few), {0, kNaN});
}

}  // namespace
}  // namespace culprit::kernels::testing
