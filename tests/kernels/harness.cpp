#include "tests/kernels/harness.h"

#include <cmath>
#include <numeric>

#include "kernels/portable/view.h"

namespace culprit::kernels::testing {
namespace {

Dims strides_for(const Dims& shape, Strides kind) {
  if (kind == Strides::ChannelsLast && shape.size() > 2) return channels_last_strides(shape);
  Dims stored = shape;
  if (kind == Strides::Reversed) std::reverse(stored.begin(), stored.end());
  if (kind == Strides::Gapped && !stored.empty()) stored.back() += 3;
  Dims strides = contiguous_strides(stored);
  if (kind == Strides::Reversed) std::reverse(strides.begin(), strides.end());
  return strides;
}

double largest_magnitude(const Values& values) {
  double largest = 0;
  for (const double value : values)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return largest;
}

}  // namespace

Array Bench::blank(const Dims& shape, std::optional<DType> type) {
  Array array{nullptr, type.value_or(dtype), shape, strides_for(shape, strides)};
  std::int64_t span = 1;
  for (int axis = 0; axis < shape.size(); ++axis)
    span += std::max<std::int64_t>(shape[axis] - 1, 0) * array.strides[axis];
  array.data = memory_.emplace_back(make_test_memory(span * size_of(array.dtype))).get();
  std::memset(array.data, 0xff, span * size_of(array.dtype));
  return array;
}

Array Bench::of(const Dims& shape, const Values& values, std::optional<DType> type) {
  const Array array = blank(shape, type);
  REQUIRE(array.numel() == values.size());
  const portable::View view(array);
  for (std::size_t i = 0; i < values.size(); ++i) view.set(i, values[i]);
  return array;
}

Array Bench::random(const Dims& shape, double low, double high, std::optional<DType> type) {
  const double steps = is_floating(type.value_or(dtype)) ? 64 : 1;
  Values values(shape.product());
  for (double& value : values) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    value = low + std::floor((state_ >> 40) * 0x1p-24 * (high - low) * steps) / steps;
  }
  return of(shape, values, type);
}

Array Bench::reserve(const RnnLayer& layer) {
  return blank({static_cast<std::int64_t>(backend->reserve_bytes(layer))}, DType::UInt8);
}

Values values_of(const Array& array) {
  const portable::View view(array);
  Values values(array.numel());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = view.get<double>(i);
  return values;
}

double dot(const Array& a, const Array& b) {
  const Values left = values_of(a), right = values_of(b);
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.);
}

void set(const Array& array, std::int64_t index, double value) { portable::View(array).set(index, value); }

void expect_close(const Values& actual, const Values& expected, double tolerance) {
  REQUIRE(actual.size() == expected.size());
  const auto is_close = [&](double a, double b) {
    if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
    return std::abs(a - b) <= tolerance * (1 + std::abs(b));
  };
  const auto [got, wanted] = std::mismatch(actual.begin(), actual.end(), expected.begin(), is_close);
  if (got != actual.end()) {
    FAIL("element " << got - actual.begin() << " is " << *got << ", not " << *wanted << " within "
                    << tolerance);
  }
  SUCCEED();
}

void expect_agreement(const Scenario& scenario, double tolerance) {
  Bench reference(DType::Float64, Strides::Contiguous, make_reference_backend());
  const std::vector<Array> expected = scenario(reference);
  const std::pair<DType, Strides> variants[] = {
      {DType::Float32, Strides::Contiguous}, {DType::Float32, Strides::ChannelsLast},
      {DType::Float32, Strides::Reversed},   {DType::Float32, Strides::Gapped},
      {DType::Float64, Strides::Reversed},   {DType::Float16, Strides::ChannelsLast}};
  for (const auto& [dtype, strides] : variants) {
    Bench bench(dtype, strides);
    const std::vector<Array> actual = scenario(bench);
    for (std::size_t result = 0; result < expected.size(); ++result) {
      CAPTURE(name_of(dtype), strides, result);
      const Values wanted = values_of(expected[result]);
      // A half that one kernel hands to the next carries an error in proportion to the largest values.
      const double allowed = is_half(dtype) ? 2e-3 * std::max(1., largest_magnitude(wanted)) : tolerance;
      expect_close(values_of(actual[result]), wanted, dtype == DType::Float64 ? 1e-11 : allowed);
    }
  }
}

void expect_gradients(const std::function<void()>& forward, const Array& out, const Array& grad_out,
                      const std::vector<Array>& inputs, const std::vector<Array>& gradients) {
  constexpr double kStep = 1e-6;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    CAPTURE(input);
    Values slopes = values_of(inputs[input]);
    for (std::size_t i = 0; i < slopes.size(); ++i) {
      const auto total_at = [&](double value) {
        set(inputs[input], i, value);
        forward();
        return dot(out, grad_out);
      };
      const double original = slopes[i];
      slopes[i] = (total_at(original + kStep) - total_at(original - kStep)) / (2 * kStep);
      set(inputs[input], i, original);
    }
    expect_close(values_of(gradients[input]), slopes, 1e-6);
  }
}

}  // namespace culprit::kernels::testing
