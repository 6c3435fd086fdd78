// Checks that every op gets, through the examples in its declaration.
#include <fmt/format.h>

#include <cmath>
#include <set>

#include "engine/lang/examples.h"
#include "engine/ops/op.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/errors.h"
#include "tests/support/catch.h"
#include "tests/support/cpu.h"

namespace culprit::engine::ops {
namespace {

using Operands = std::vector<Sample>;

using testing::cpu;

/// Reports what `check` throws as a failure, and goes on to the next example.
void for_each_example(const std::function<void(const Op&, std::string_view)>& check) {
  for (const Op& op : all_ops()) {
    for (const std::string_view example : op.examples) {
      INFO(example);
      CHECK_NOTHROW(check(op, example));
    }
  }
}

/// At most `count` positions, spread over a sample.
std::vector<std::size_t> some_positions(const Sample& sample, std::size_t count) {
  std::vector<std::size_t> positions;
  const std::size_t size = sample.values.size();
  for (std::size_t i = 0; i < std::min(count, size); ++i)
    positions.push_back(size <= count ? i : i * 101 % size);
  return positions;
}

ExampleOutcome with_element(std::string_view example, Operands operands, std::size_t operand,
                            std::size_t position, double value) {
  operands[operand].values[position] = value;
  return run_example(example, operands, cpu(), false);
}

std::vector<double> floats_of(const ExampleOutcome& outcome) {
  std::vector<double> floats;
  for (const Sample& result : outcome.results) {
    if (is_floating(result.dtype)) floats.insert(floats.end(), result.values.begin(), result.values.end());
  }
  return floats;
}

/// The first element that is further from the expected one than `tolerance` of the largest, as a message.
std::string first_difference(const std::vector<Sample>& got, const std::vector<Sample>& expected,
                             double tolerance) {
  if (got.size() != expected.size()) return fmt::format("{} tensors, not {}", got.size(), expected.size());
  for (std::size_t number = 0; number < got.size(); ++number) {
    const Sample &ours = got[number], &theirs = expected[number];
    if (ours.shape != theirs.shape)
      return fmt::format("{} is {}, not {}", ours.name, ours.shape, theirs.shape);
    double scale = 1;
    for (const double value : theirs.values)
      scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
    for (std::size_t i = 0; i < ours.values.size(); ++i) {
      const double a = ours.values[i], b = theirs.values[i];
      if (a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance * scale) continue;
      return fmt::format("{}[{}] is {}, not {} within {}", ours.name, i, a, b, tolerance * scale);
    }
  }
  return {};
}

void check_same(const ExampleOutcome& got, const ExampleOutcome& expected, double tolerance) {
  const std::string difference = first_difference(got.results, expected.results, tolerance) +
                                 first_difference(got.gradients, expected.gradients, tolerance);
  INFO(difference);
  CHECK(difference.empty());
}

TEST_CASE("every op has an example, and no spelling is declared twice") {
  std::set<std::string> spellings;
  for (const Op& op : all_ops()) {
    INFO(op.function.signature().text());
    CHECK(!op.examples.empty());
    for (const int spelling : {kTorch, kFunctional, kMethod, kProperty}) {
      if ((op.spellings & spelling) == 0) continue;
      CHECK(spellings.insert(fmt::format("{} {}", spelling, op.name.text())).second);
    }
  }
}

TEST_CASE("gradients match finite differences in float64") {
  constexpr double kStep = 1e-6, kTolerance = 2e-6;
  for_each_example([&](const Op&, std::string_view example) {
    const Operands operands = example_operands(example, DType::Float64);
    const ExampleOutcome outcome = run_example(example, operands, cpu());
    auto gradient = outcome.gradients.begin();
    for (std::size_t operand = 0; operand < operands.size(); ++operand) {
      if (!is_differentiable(operands[operand])) continue;
      for (const std::size_t position : some_positions(operands[operand], 24)) {
        INFO(fmt::format("{}[{}]", operands[operand].name, position));
        const double value = operands[operand].values[position];
        const ExampleOutcome above = with_element(example, operands, operand, position, value + kStep);
        if (!outcome.objective) {
          INFO("a result that needs no gradient depends on this operand");
          CHECK(floats_of(above) == floats_of(outcome));
          continue;
        }
        const ExampleOutcome below = with_element(example, operands, operand, position, value - kStep);
        const double slope = (*above.objective - *below.objective) / (2 * kStep);
        CHECK(gradient->values[position] == Approx(slope).epsilon(kTolerance).margin(kTolerance));
      }
      if (outcome.objective) ++gradient;
    }
  });
}

/// Whether some value of this element changes the floats that come out.
bool has_influence(std::string_view example, const Operands& operands, std::size_t operand,
                   std::size_t position) {
  const ExampleOutcome before = run_example(example, operands, cpu(), false);
  return std::ranges::any_of(std::array{-100.0, 0.5, 100.0}, [&](double value) {
    const ExampleOutcome after = with_element(example, operands, operand, position, value);
    return floats_of(after).size() == floats_of(before).size() && floats_of(after) != floats_of(before);
  });
}

TEST_CASE("a NaN that could change a result reaches it") {
  const auto is_nan = [](double value) { return std::isnan(value); };
  for_each_example([&](const Op& op, std::string_view example) {
    if (!op.drops_nan.empty()) return;
    const Operands operands = example_operands(example, DType::Float32);
    for (std::size_t operand = 0; operand < operands.size(); ++operand) {
      if (!is_floating(operands[operand].dtype)) continue;
      for (const std::size_t position : some_positions(operands[operand], 4)) {
        INFO(fmt::format("NaN in {}[{}]", operands[operand].name, position));
        try {
          if (std::ranges::any_of(floats_of(with_element(example, operands, operand, position, NAN)), is_nan))
            continue;
          CHECK(!has_influence(example, operands, operand, position));
        } catch (const RangeError&) {
          SUCCEED("the op asserts on it");
        }
      }
    }
  });
}

TEST_CASE("float16 and bfloat16 agree with float32") {
  const auto [half, tolerance] = GENERATE(std::pair(DType::Float16, 0.01), std::pair(DType::BFloat16, 0.06));
  INFO(name_of(half));
  for_each_example([half = half, tolerance = tolerance](const Op& op, std::string_view example) {
    if (op.name == "quantile") return;  // PyTorch has it only for float32 and float64.
    Operands operands = example_operands(example, half);
    const ExampleOutcome narrow = run_example(example, operands, cpu());
    for (Sample& operand : operands) operand.dtype = operand.dtype == half ? DType::Float32 : operand.dtype;
    check_same(narrow, run_example(example, operands, cpu()), tolerance);
  });
}

TEST_CASE("results do not depend on how the operands are stored") {
  const ExampleRun::Loader channels_last = [](const Sample& operand) {
    return operand.shape.size() < 3 ? Tensor::empty(operand.shape, operand.dtype)
                                    : Tensor::empty_channels_last(operand.shape, operand.dtype);
  };
  const ExampleRun::Loader with_gaps = [](const Sample& operand) {
    Dims strides = contiguous_strides(operand.shape);
    for (std::int64_t& stride : strides) stride *= 3;
    return Tensor::full({operand.shape.product() * 3}, 77, operand.dtype).alias(operand.shape, strides, 2);
  };
  const bool hidden = GENERATE(true, false);
  INFO((hidden ? "channels-last" : "with gaps"));
  for_each_example([&](const Op& op, std::string_view example) {
    if (!hidden && (op.name == "stride" || op.name == "is_contiguous")) return;
    const Operands operands = example_operands(example, DType::Float32);
    const ExampleOutcome expected = run_example(example, operands, cpu());
    const ExampleRun run(example, operands, cpu(), [&](const Sample& operand) {
      Tensor stored = (hidden ? channels_last : with_gaps)(operand);
      copy_values(stored, ExampleRun::load(operand));
      stored->leaf_requires_grad = is_differentiable(operand);
      return stored;
    });
    check_same(run.outcome(), expected, 1e-5);
  });
}

TEST_CASE("every example also runs on shapes alone") {
  for_each_example([](const Op&, std::string_view example) {
    const Operands operands = example_operands(example, DType::Float32);
    const ExampleOutcome expected = run_example(example, operands, cpu());
    const ExampleRun run(example, operands, cpu(), [](const Sample& operand) {
      context().shapes_only = true;
      return ExampleRun::load(operand);
    });
    const bool guessed = context().guesses > 0;
    const ExampleOutcome outcome = run.outcome();
    REQUIRE(outcome.results.size() == expected.results.size());
    for (std::size_t i = 0; i < expected.results.size() && !guessed; ++i) {
      CHECK(to_string(outcome.results[i].shape) == to_string(expected.results[i].shape));
    }
  });
}

}  // namespace
}  // namespace culprit::engine::ops
