#include <cmath>

#include "tests/kernels/harness.h"

namespace culprit::kernels::testing {
namespace {

using enum MapOp;

Values mapped(MapOp op, const Values& a, Operand b = {}, DType dtype = DType::Float32) {
  Bench bench(dtype);
  const Dims shape{static_cast<std::int64_t>(a.size())};
  const Array out = bench.blank(shape);
  bench.run(Map{op, out, bench.of(shape, a), b});
  return values_of(out);
}

bool is_bitwise(MapOp op) { return op == BitNot || (op >= BitAnd && op <= ShiftRight); }

TEST_CASE("every Map op agrees with float64, also at NaN and the infinities") {
  const Values special{kNaN, kInf, -kInf, 0, 1, -1, 0.5, -3, 3, 7.25};
  Values first, second;
  for (const double a : special) {
    first.insert(first.end(), special.size(), a);
    second.insert(second.end(), special.begin(), special.end());
  }
  for (int number = 0; number <= static_cast<int>(HardswishBackward); ++number) {
    const auto op = static_cast<MapOp>(number);
    if (is_bitwise(op)) continue;
    CAPTURE(number);
    Values results[2];
    for (const bool fast : {false, true}) {
      Bench bench(fast ? DType::Float32 : DType::Float64, Strides::Contiguous,
                  fast ? make_tested_backend(1) : make_reference_backend());
      const Array out = bench.blank({100});
      bench.run(Map{op, out, bench.of({100}, first), bench.of({100}, second), 0.75, 2, 5});
      results[fast] = values_of(out);
    }
    expect_close(results[1], results[0]);
  }
}

TEST_CASE("activations and arithmetic pass NaN on") {
  for (int number = static_cast<int>(Div); number <= static_cast<int>(Hardswish); ++number) {
    CAPTURE(number);
    if (number == static_cast<int>(NanToNum)) continue;
    expect_close(mapped(static_cast<MapOp>(number), Values(19, kNaN), 2.), Values(19, kNaN));
  }
  for (const MapOp op : {Relu, Abs, Maximum, Minimum, Clamp, Floor, Remainder, FloorDiv}) {
    expect_close(mapped(op, Values(19, kNaN), 2.), Values(19, kNaN));
  }
  expect_close(mapped(Maximum, {1}, kNaN), {kNaN});
}

TEST_CASE("the vectorised functions are good to a few units in the last place") {
  Values inputs;
  for (double x = 1e-30; x<1e30; x *= x> 1e-3 && x < 110 ? 1.003 : 1.7) {
    inputs.insert(inputs.end(), {static_cast<float>(x), static_cast<float>(-x)});
  }
  inputs.push_back(0x1p-140);
  const std::pair<MapOp, double (*)(double)> functions[] = {{Exp, std::exp},   {Expm1, std::expm1},
                                                            {Log, std::log},   {Log1p, std::log1p},
                                                            {Tanh, std::tanh}, {Erf, std::erf}};
  for (const auto& [op, exact] : functions) {
    const Values actual = mapped(op, inputs);
    Values ratios;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const double wanted = static_cast<float>(exact(inputs[i]));
      const bool same = std::abs(actual[i] - wanted) < 1e-44 || actual[i] == wanted ||
                        (std::isnan(actual[i]) && std::isnan(wanted));
      ratios.push_back(same ? 1 : actual[i] / wanted);
    }
    CAPTURE(op);
    expect_close(ratios, Values(ratios.size(), 1), 2.5e-7);
  }
}

TEST_CASE("sines and cosines are accurate for moderate angles and for huge ones") {
  const double step = GENERATE(0x1p-6, 97., 0x1p70);
  Values angles, sines, cosines;
  for (int i = -1000; i < 1000; ++i) {
    angles.push_back(i * step);
    sines.push_back(std::sin(i * step));
    cosines.push_back(std::cos(i * step));
  }
  expect_close(mapped(Sin, angles), sines, 2e-7);
  expect_close(mapped(Cos, angles), cosines, 2e-7);
}

TEST_CASE("an op has float64's result for one value, whether or not its shortcut covers that") {
  Values values{0,    -0.,  1,     -1,       0.75, 3,    1 - 0x1p-24, 2,   2 + 0x1p-22,
                8.99, 79.9, 124.5, 0x1p-140, 3e38, kInf, -kInf,       kNaN};
  for (double x = 1e-30; x < 1e30; x *= std::abs(std::log(x)) < 5 ? 1.21 : 977) {
    values.insert(values.end(), {x, -x});
  }
  Bench fast(DType::Float32, Strides::Contiguous, make_cpu_backend(1));
  Bench exact(DType::Float64, Strides::Contiguous, make_reference_backend());
  const auto result = [](Bench& bench, MapOp op, float a, float b) {
    const Array out = bench.blank({1});
    bench.run(Map{op, out, bench.of({1}, {a}), bench.of({1}, {b}), 0., 1, 20});
    return static_cast<float>(values_of(out)[0]);
  };
  const auto check = [&](MapOp op, double a, double b) {
    const float actual = result(fast, op, a, b), wanted = result(exact, op, a, b);
    const bool is_close = std::abs(actual - wanted) <= 1e-6 * std::abs(wanted) + 1e-37 || actual == wanted;
    if (!is_close && !(std::isnan(actual) && std::isnan(wanted)))
      FAIL_CHECK("op " << static_cast<int>(op) << " of " << a << ", " << b << ": " << actual << ", not "
                       << wanted);
  };
  for (const double a : values) {
    for (const MapOp op : {Tan, Asin, Acos, Atan, Sinh, Cosh, Atanh, Exp2, Log2, Log10, Erfc, Erfinv, Lgamma,
                           LogSigmoid, Softplus, Mish, Silu})
      check(op, a, 0);
    for (const MapOp op : {Atan2, Hypot, Fmod, Remainder, FloorDiv}) {
      for (const double b : {0., -0., 0.1, -0.75, 3., -1e20, kInf, kNaN}) check(op, a, b);
    }
    for (const double b : {-2., 0., -0., 1e-3, 0.75, -1.5, 3., 124., -124., 1e20, kInf, kNaN})
      check(Pow, a, b);
  }
}

TEST_CASE("GELU and its slope are accurate, and it vanishes where PyTorch's does") {
  Values inputs, gelus, slopes;
  for (int i = -768; i <= 768; ++i) {
    const double x = i / 64., below = std::erfc(-x / std::sqrt(2)) / 2;
    inputs.push_back(x);
    gelus.push_back(x * below);
    slopes.push_back(below + x * std::exp(-x * x / 2) / std::sqrt(2 * std::acos(-1)));
  }
  expect_close(mapped(Gelu, inputs), gelus, 5e-7);
  Bench bench;
  const Array out = bench.blank({std::ssize(inputs)});
  bench.run(Map{GeluBackward, out, 1., bench.of(out.shape, inputs)});
  expect_close(values_of(out), slopes, 5e-7);
  CHECK(mapped(Gelu, {-6, -11}) == Values{0, 0});
}

TEST_CASE("a power that float32 can hold is exact") {
  Values bases, exponents, powers;
  for (double base = 2; base <= 256; ++base) {
    for (double exponent = 0; std::pow(base, exponent) <= 0x1p24; ++exponent) {
      bases.push_back(base);
      exponents.push_back(exponent);
      powers.push_back(std::pow(base, exponent));
    }
  }
  Bench bench(DType::Float32, Strides::Contiguous, make_cpu_backend(1));
  const Array out = bench.blank({std::ssize(bases)});
  bench.run(Map{Pow, out, bench.of(out.shape, bases), bench.of(out.shape, exponents)});
  CHECK(values_of(out) == powers);
}

TEST_CASE("powers of two and of ten have whole logarithms") {
  Bench bench(DType::Float32, Strides::Contiguous, make_cpu_backend(1));
  const auto result = [&](MapOp op, double value) {
    const Array out = bench.blank({1});
    bench.run(Map{op, out, bench.of({1}, {value})});
    return values_of(out)[0];
  };
  for (int power = -30; power <= 30; ++power) {
    CHECK(result(Log2, std::exp2(power)) == power);
    CHECK(result(Log10, std::pow(10., power)) == power);
    CHECK(result(Exp2, power) == std::exp2(power));
  }
}

TEST_CASE("masks are combined whatever their strides") {
  const MapOp op = GENERATE(LogicalNot, LogicalAnd, LogicalOr, LogicalXor);
  expect_agreement([op](Bench& bench) {
    const Array out = bench.random({30, 70}, 0, 2, DType::Bool);
    bench.run(
        Map{op, out, bench.random(out.shape, 0, 2, DType::Bool), bench.random({70}, 0, 2, DType::Bool)});
    return std::vector{out};
  });
}

TEST_CASE("special functions have their known values") {
  expect_close(mapped(Erfinv, {0, std::erf(0.3), std::erf(-2.5), 1, 2}, {}, DType::Float64),
               {0, 0.3, -2.5, kInf, kNaN}, 1e-12);
  expect_close(mapped(Digamma, {1, 0.5, -0.5, -2}, {}, DType::Float64),
               {-0.5772156649015329, -1.9635100260214235, 0.03648997397857652, kNaN}, 1e-12);
  expect_close(mapped(LogAddExp, {-kInf, 0}, -kInf), {-kInf, 0});
}

TEST_CASE("each fused gradient is its activation's slope") {
  const auto [op, backward, of_output] =
      GENERATE(table<MapOp, MapOp, bool>({{Relu, ReluBackward, true},
                                          {Sigmoid, SigmoidBackward, true},
                                          {Tanh, TanhBackward, true},
                                          {LogSigmoid, LogSigmoidBackward, false},
                                          {LeakyRelu, LeakyReluBackward, false},
                                          {Elu, EluBackward, false},
                                          {Elu, EluOutputBackward, true},
                                          {Gelu, GeluBackward, false},
                                          {GeluTanh, GeluTanhBackward, false},
                                          {Silu, SiluBackward, false},
                                          {Mish, MishBackward, false},
                                          {Softplus, SoftplusBackward, false},
                                          {Hardsigmoid, HardsigmoidBackward, false},
                                          {Hardswish, HardswishBackward, false}}));
  CAPTURE(op);
  Bench bench(DType::Float64);
  const Array x = bench.of({6}, {-4, -1.5, -0.2, 0.3, 1.7, 5}), y = bench.blank({6});
  const Array dy = bench.random({6}), dx = bench.blank({6});
  const Map forward{.op = op, .out = y, .a = x, .alpha = 1.5, .beta = 4};
  bench.run(forward);
  bench.run(Map{.op = backward, .out = dx, .a = dy, .b = of_output ? y : x, .alpha = 1.5, .beta = 4});
  expect_gradients([&] { bench.run(forward); }, y, dy, {x}, {dx});
}

TEST_CASE("integer division rounds as Python's does, and never traps") {
  for (const DType dtype : {DType::Int64, DType::Float32}) {
    CHECK(mapped(FloorDiv, {7, -7, 6}, -2., dtype) == Values{-4, 3, -3});
    CHECK(mapped(Remainder, {7, -7, 6}, -2., dtype) == Values{-1, -1, 0});
    CHECK(mapped(TruncDiv, {7, -7}, 2., dtype) == Values{3, -3});
  }
  CHECK(mapped(FloorDiv, {7}, 0., DType::Int64) == Values{0});
  CHECK(mapped(FloorDiv, {-0x1p63}, -1., DType::Int64) == Values{-0x1p63});
  CHECK(mapped(Pow, {-3, 2}, 3., DType::Int32) == Values{-27, 8});
  CHECK(mapped(Add, {250}, 10., DType::UInt8) == Values{4});
  CHECK(mapped(Less, {0, 1}, 0.5, DType::Int64) == Values{1, 0});
  CHECK(mapped(ShiftLeft, {3}, 2., DType::Int64) == Values{12});
}

TEST_CASE("Map broadcasts operands of any dtype, and may work in place") {
  expect_agreement([](Bench& bench) {
    const Array out = bench.blank({9, 70, 5, 13}), mask = bench.random({70, 1, 13}, 0, 2, DType::Bool);
    bench.run(
        Map{Where, out, mask, bench.random(out.shape), bench.random({9, 1, 5, 1}, -9, 9, DType::Int32)});
    bench.run(Map{.op = Add, .out = out, .a = out, .b = 3., .alpha = 0.5});
    return std::vector{out};
  });
}

TEST_CASE("Map reads long rows that are shared or apart") {
  const std::int64_t width = GENERATE(300, 1100);
  Bench bench;
  const Array wider = bench.random({61, width + 1}), row = bench.random({width}),
              out = bench.blank({61, width});
  bench.run(Map{Add, out, narrowed(wider, 1, 1, width), row});
  const Values a = values_of(wider), b = values_of(row);
  Values wanted;
  for (std::int64_t i = 0; i < out.numel(); ++i) wanted.push_back(a[i + i / width + 1] + b[i % width]);
  expect_close(values_of(out), wanted);
}

TEST_CASE("arithmetic on many rows broadcasts along them and across them") {
  const MapOp op = GENERATE(Add, Sub, Mul, Div, AddCMul);
  const Dims left = GENERATE(Dims{5, 47, 83}, Dims{5, 1, 83}, Dims{47, 1});
  const Dims right = GENERATE(Dims{83}, Dims{5, 47, 1}, Dims{5, 1, 1});
  CAPTURE(op, to_string(left), to_string(right));
  expect_agreement([&](Bench& bench) {
    const Array out = bench.blank({5, 47, 83});
    bench.run(Map{op, out, bench.random(left), bench.random(right, 1, 2), 3., 0.5});
    return std::vector{out};
  });
}

TEST_CASE("Clamp to numbers passes on a NaN, also a bound that is one") {
  Bench bench;
  const Array in = bench.of({4}, {-kInf, 0.25, kNaN, 7}), out = bench.blank({4});
  bench.run(Map{Clamp, out, in, -1., 0.5});
  expect_close(values_of(out), {-1, 0.25, kNaN, 0.5});
  bench.run(Map{Clamp, out, in, kNaN, 0.5});
  expect_close(values_of(out), {kNaN, kNaN, kNaN, kNaN});
}

TEST_CASE("Map is the same where rows divide into a GPU's packets") {
  const MapOp op = GENERATE(Add, Relu, ReluBackward, Div, Gelu, SiluBackward, Where, AddCMul, Cos);
  CAPTURE(op);
  expect_agreement([op](Bench& bench) {
    const Array out = bench.blank({3, 16, 5, 8}), in = bench.random(out.shape),
                shifted = bench.blank({2, 16});
    set(in, 77, kNaN);
    bench.run(Map{op, out, in, bench.random({16, 1, 1}, 1, 2), 3.});
    bench.run(Map{op, shifted, narrowed(bench.random({2, 24}), 1, 1, 16),
                  bench.random({2, 16}, 1, 4, DType::Int32), bench.random({16})});
    return std::vector{out, shifted};
  });
}

TEST_CASE("ScanNonFinite looks at every lane of a packet") {
  Bench bench(GENERATE(DType::Float32, DType::Float16, DType::BFloat16));
  const Array in = bench.random({5, 8});
  for (std::int64_t place = 24; place < 32; ++place) {
    set(in, place, kInf);
    bench.run(ScanNonFinite{in});
    CHECK(bench.backend->take_non_finite_flag());
    set(in, place, 0);
    bench.run(ScanNonFinite{in});
    CHECK_FALSE(bench.backend->take_non_finite_flag());
  }
}

TEST_CASE("Copy moves between all layouts") {
  const Dims shape =
      GENERATE(Dims{3, 21, 17, 18}, Dims{2, 3, 5}, Dims{300, 2}, Dims{3, 16, 5, 24}, Dims{}, Dims{4, 0, 2});
  for (const Strides from :
       {Strides::Contiguous, Strides::ChannelsLast, Strides::Reversed, Strides::Gapped}) {
    for (const Strides to : {Strides::Contiguous, Strides::ChannelsLast, Strides::Gapped}) {
      Bench bench(DType::Float32, from);
      const Array in = bench.random(shape);
      bench.strides = to;
      const Array out = bench.blank(shape);
      bench.run(Copy{out, in});
      expect_close(values_of(out), values_of(in), 0);
    }
  }
}

TEST_CASE("Copy reads any axes backwards") {
  const Dims shape = GENERATE(Dims{3, 5, 300}, Dims{16, 9, 8});
  const Dims axes = GENERATE(Dims{0}, Dims{2}, Dims{0, 2}, Dims{0, 1, 2});
  Bench bench(GENERATE(DType::Float32, DType::Float16, DType::Int64, DType::UInt8),
              GENERATE(Strides::Contiguous, Strides::ChannelsLast));
  const Array in = bench.random(shape, 0, 255);
  bench.strides = Strides::Contiguous;
  const Array out = bench.blank(shape);
  Array backwards = in;
  for (const std::int64_t axis : axes) {
    backwards.data = narrowed(backwards, axis, shape[axis] - 1, 1).data;
    backwards.strides[axis] *= -1;
  }
  bench.run(Copy{out, backwards});
  const Values given = values_of(in);
  Values wanted;
  for (std::int64_t i = 0; i < out.numel(); ++i) {
    Dims at = unravel(i, shape);
    for (const std::int64_t axis : axes) at[axis] = shape[axis] - 1 - at[axis];
    wanted.push_back(given[(at[0] * shape[1] + at[1]) * shape[2] + at[2]]);
  }
  expect_close(values_of(out), wanted, 0);
}

TEST_CASE("casts round to the nearest even, and overflow to infinity") {
  const auto cast = [](const Values& values, DType dtype) {
    Bench bench;
    const Array out = bench.blank({static_cast<std::int64_t>(values.size())}, dtype);
    bench.run(Copy{out, bench.of(out.shape, values)});
    return values_of(out);
  };
  expect_close(cast({2049, 2051, 65519, 65520, -1e9, 0x1p-24, 0x1p-25, 0x3p-25, kNaN}, DType::Float16),
               {2048, 2052, 65504, kInf, -kInf, 0x1p-24, 0, 0x1p-23, kNaN}, 0);
  expect_close(cast({257, 259, 3.4e38, kNaN}, DType::BFloat16), {256, 260, kInf, kNaN}, 0);
  CHECK(cast({-1.9, 2.9, kNaN}, DType::Int64) == Values{-1, 2, -0x1p63});
  CHECK(cast({0, 0.1, kNaN}, DType::Bool) == Values{0, 1, 1});
}

TEST_CASE("floats become int64 whether or not they fit int32") {
  Bench bench;
  const double last = GENERATE(7., 0x1p31, -0x1p40);
  const Array out = bench.blank({3}, DType::Int64);
  bench.run(Copy{out, bench.of({3}, {-2.75, 2.75, last})});
  expect_close(values_of(out), {-2, 2, last}, 0);
}

TEST_CASE("Fill and Arange go by logical index") {
  Bench bench(DType::Int32, Strides::Reversed);
  const Array out = bench.blank({2, 3});
  bench.run(Arange{out, 10, -2});
  bench.run(Fill{narrowed(out, 1, 1, 1), 7});
  CHECK(values_of(out) == Values{10, 7, 6, 4, 7, 0});
}

TEST_CASE("ScanNonFinite finds one bad element anywhere") {
  Bench bench(GENERATE(DType::Float32, DType::BFloat16, DType::Float64),
              GENERATE(Strides::Contiguous, Strides::Gapped));
  const Array in = bench.random({7, 5003});
  const auto flagged = [&](bool infinities) {
    bench.run(ScanNonFinite{in, infinities});
    return bench.backend->take_non_finite_flag();
  };
  for (const std::int64_t place : {0, 17000, 35020}) {
    CHECK_FALSE(flagged(true));
    set(in, place, -kInf);
    CHECK(flagged(true));
    CHECK_FALSE(flagged(false));
    set(in, place, kNaN);
    CHECK(flagged(false));
    set(in, place, 0);
  }
}

TEST_CASE("CheckRange does not round its bounds to floats") {
  Bench bench;
  const Array in = bench.of({1}, {1});
  const auto rejects = [&](const CheckRange& check) {
    bench.run(check);
    return bench.backend->take_range_violation().has_value();
  };
  CHECK_FALSE(rejects({in, 1 - 1e-12, 1 + 1e-12}));
  CHECK(rejects({in, 1 + 1e-12, 2}));
  CHECK(rejects({in, 0, 1 - 1e-12}));
  CHECK(rejects({in, 2, 3, 1 + 1e-12}));
}

TEST_CASE("CheckRange reports the first offender by logical index") {
  Bench bench(GENERATE(DType::Int64, DType::Int32, DType::Float32), Strides::Reversed);
  const Array in = bench.random({7, 5003}, 0, 9);
  const CheckRange check{in, 0, 9, -100};
  set(in, 5, -100);
  set(in, 6, 9);
  bench.run(check);
  CHECK_FALSE(bench.backend->take_range_violation());
  set(in, 30018, -1);
  set(in, 4000, 10);
  bench.run(check);
  const auto violation = bench.backend->take_range_violation();
  REQUIRE(violation);
  CHECK(violation->index == 4000);
  CHECK(violation->value == 10);
}

}  // namespace
}  // namespace culprit::kernels::testing
