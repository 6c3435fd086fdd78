#include "engine/lang/examples.h"

#include <fmt/format.h>

#include <cmath>
#include <random>
#include <set>

#include "engine/autograd/backward.h"
#include "engine/syntax/parser.h"
#include "engine/syntax/walk.h"
#include "engine/tensor/context.h"
#include "engine/values/containers.h"

namespace culprit::engine::ops {
namespace {

constexpr std::string_view kDifferentiable = "xyzwbpquv", kOtherLetters = "cdijknm";

bool is_operand(const std::string& name) {
  const bool known =
      kDifferentiable.find(name[0]) != std::string::npos || kOtherLetters.find(name[0]) != std::string::npos;
  return known && (name.size() == 1 || (name.size() > 2 && name[1] == '_' && std::isdigit(name[2]) != 0));
}

Dims shape_named(const std::string& name) {
  if (name.size() == 1) return {3, 4};
  Dims shape;
  for (std::size_t at = 1; at != std::string::npos && !name.ends_with("_0d"); at = name.find('x', at + 1)) {
    shape.push_back(std::stoll(name.substr(at + 1)));
  }
  return shape;
}

double draw_value(char letter, std::mt19937& random) {
  // The standard fixes the generator's output, but not that of its distributions.
  const double unit = static_cast<double>(random()) * 0x1p-32, sign = random() % 2 == 0 ? 1 : -1;
  switch (letter) {
    case 'p':
    case 'q': return 0.5 + 1.5 * unit;
    case 'u':
    case 'v':
    case 'c':
    case 'd': return 0.05 + 0.9 * unit;
    case 'i':
    case 'j': return std::floor(3 * unit);
    case 'k':
    case 'n': return sign * std::floor(1 + 5 * unit);
    case 'm': return sign > 0 ? 1 : 0;
    default: return sign * (0.1 + 1.9 * unit);
  }
}

Sample make_operand(const std::string& name, DType floats) {
  const bool whole = std::string_view("ijkn").find(name[0]) != std::string::npos;
  Sample sample{name, shape_named(name), name[0] == 'm' ? DType::Bool : whole ? DType::Int64 : floats};
  std::seed_seq seed(name.begin(), name.end());
  std::mt19937 random(seed);
  sample.values.resize(sample.shape.product());
  for (double& value : sample.values) {
    std::int64_t element = 0;
    kernels::store_element(&element, sample.dtype, 0, draw_value(name[0], random));
    value = kernels::load_element(&element, sample.dtype, 0);
  }
  return sample;
}

/// The example as a block that leaves its value in `result`.
ast::Block parse_example(std::string_view example) {
  std::vector<std::string> lines;
  for (std::size_t end = 0; (end = example.find("; ")) != std::string::npos; example.remove_prefix(end + 2)) {
    lines.emplace_back(example.substr(0, end));
  }
  lines.push_back(fmt::format("result = {}", example));
  return parse_block(lines);
}

/// Exact in every floating dtype, and never 0.
double objective_weight(std::size_t position) { return static_cast<double>(position * 5 % 13) / 8 - 0.4375; }

Sample sample_of(std::string name, const Tensor& tensor) {
  return {std::move(name), tensor.shape(), tensor.dtype(), tensor.values(), tensor.strides()};
}

void collect_results(const Value& value, bool with_numbers, std::vector<Tensor>& results) {
  if (value.is_tensor()) {
    results.push_back(value.tensor());
  } else if (with_numbers && value.is_number()) {
    results.push_back(Tensor::full({}, value.number(), value.is_integer() ? DType::Int64 : DType::Float64));
  } else if (const auto* sequence = value.object<Sequence>()) {
    for (const Value& item : sequence->items) collect_results(item, with_numbers, results);
  }
}

}  // namespace

std::vector<Sample> example_operands(std::string_view example, DType dtype) {
  std::set<std::string> names;
  ast::walk(parse_example(example), [&](const ast::Stmt& statement) {
    for (const ast::Expr* root : expressions_of(statement)) {
      ast::walk(*root, [&](const ast::Expr& expr) {
        const auto* name = std::get_if<ast::Name>(&expr.node);
        if (name != nullptr && is_operand(name->id.text())) names.insert(name->id.text());
      });
    }
  });
  std::vector<Sample> operands;
  operands.reserve(names.size());
  for (const std::string& name : names) operands.push_back(make_operand(name, dtype));
  return operands;
}

bool is_differentiable(const Sample& operand) {
  return kDifferentiable.find(operand.name[0]) != std::string::npos;
}

Tensor ExampleRun::load(const Sample& operand) {
  Tensor tensor = Tensor::from_values(operand.values, operand.shape, operand.dtype);
  tensor->leaf_requires_grad = is_differentiable(operand);
  return tensor;
}

ExampleRun::ExampleRun(std::string_view example, std::span<const Sample> operands, kernels::Backend& backend,
                       const Loader& loader)
    : context_{.backend = &backend}, current_(current_context, &context_), block_(parse_example(example)) {
  for (const Sample& operand : operands) {
    inputs_.push_back(loader(operand));
    inputs_.back()->name = operand.name;
    interpreter_.set(operand.name, inputs_.back());
  }
  evaluate(true);
}

void ExampleRun::evaluate(bool with_numbers) {
  static const Symbol result("result");
  results_.clear();
  interpreter_.run(block_);
  collect_results(*interpreter_.find(result), with_numbers, results_);
}

ExampleOutcome ExampleRun::outcome(bool with_gradients) const {
  ExampleOutcome outcome;
  BackwardRequest request;
  std::size_t position = 0;
  for (const Tensor& result : results_) {
    outcome.results.push_back(sample_of(fmt::format("result {}", outcome.results.size()), result));
    if (!result.requires_grad()) continue;
    std::vector<double> weights;
    outcome.objective = outcome.objective.value_or(0);
    for (const double value : outcome.results.back().values) {
      weights.push_back(objective_weight(position++));
      if (!std::isinf(value)) *outcome.objective += weights.back() * value;
    }
    request.roots.push_back(result);
    request.seeds.push_back(Tensor::from_values(weights, result.shape(), result.dtype()));
  }
  if (!with_gradients || !outcome.objective) return outcome;
  backward(request);
  for (const Tensor& input : inputs_) {
    if (!input.requires_grad()) continue;
    const Tensor grad = input->grad ? input->grad : Tensor::full(input.shape(), 0, input.dtype());
    outcome.gradients.push_back(sample_of(input->name.text(), grad));
  }
  return outcome;
}

ExampleOutcome run_example(std::string_view example, std::span<const Sample> operands,
                           kernels::Backend& backend, bool with_gradients) {
  return ExampleRun(example, operands, backend).outcome(with_gradients);
}

}  // namespace culprit::engine::ops
