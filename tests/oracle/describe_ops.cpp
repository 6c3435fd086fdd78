// Prints what the engine makes of each op example, and of each line on stdin, as lines of JSON for
// compare_ops.py.
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <iostream>
#include <set>

#include "engine/autograd/node.h"
#include "engine/lang/examples.h"
#include "engine/ops/op.h"

namespace culprit::engine::ops {
namespace {

using nlohmann::json;

json describe(const std::vector<Sample>& samples) {
  json all = json::array();
  for (const Sample& sample : samples) {
    all.push_back({{"name", sample.name},
                   {"shape", to_string(sample.shape)},
                   {"strides", to_string(sample.strides)},
                   {"dtype", name_of(sample.dtype)},
                   {"values", fmt::format("{}", fmt::join(sample.values, " "))}});
  }
  return all;
}

/// Which tensors a backward from the results would find written, and whether it can run twice.
json describe_graph(const ExampleRun& run) {
  std::set<const Node*> seen;
  std::set<const Version*> watched;
  std::vector<const Node*> pending;
  bool frees = false;
  for (const Tensor& result : run.results()) pending.push_back(gradient_edge(result).node.get());
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    if (node == nullptr || !seen.insert(node).second) continue;
    frees |= node->saves_number || !node->saved.empty();
    for (const SavedTensor& saved : node->saved) watched.insert(saved.value->version.get());
    for (const Node::Input& input : node->inputs) pending.push_back(input.edge.node.get());
  }
  std::vector<bool> saved;
  for (const auto* tensors : {&run.inputs(), &run.results()}) {
    for (const Tensor& tensor : *tensors) saved.push_back(watched.contains(tensor->version.get()));
  }
  return {{"saved", saved}, {"frees", frees}};
}

json describe(std::string_view example, DType dtype, kernels::Backend& backend) {
  const std::vector<Sample> operands = example_operands(example, dtype);
  json record{{"example", example}, {"dtype", name_of(dtype)}, {"operands", describe(operands)}};
  try {
    for (const Sample& only : operands) {
      if (!is_differentiable(only) || dtype != DType::Float64) continue;
      record["graphs"][only.name] =
          describe_graph(ExampleRun(example, operands, backend, [&](const Sample& operand) {
            Tensor tensor = ExampleRun::load(operand);
            tensor->leaf_requires_grad = operand.name == only.name;
            return tensor;
          }));
    }
    const ExampleRun run(example, operands, backend);
    for (const Tensor& result : run.results()) {
      const auto shares = [&](const Tensor& input) { return input->storage == result->storage; };
      record["views"].push_back(std::ranges::any_of(run.inputs(), shares));
      record["needs_grad"].push_back(result.requires_grad());
    }
    const ExampleOutcome outcome = run.outcome();
    record["results"] = describe(outcome.results);
    record["gradients"] = describe(outcome.gradients);
  } catch (const std::runtime_error& error) {
    record["error"] = error.what();
  }
  return record;
}

/// The in-place form of an example such as `x.add(y)` or `torch.add(x, y)`; empty for any other kind.
std::string in_place_form(const Op& op, std::string_view example) {
  const std::string call = "." + op.name.text() + "(";
  const std::size_t at = example.find(call);
  if ((op.spellings & kInPlace) == 0 || at == std::string::npos || example.find_first_of("( ") < at)
    return {};
  if (example.find("inplace") != std::string::npos) return {};
  const std::string_view owner = example.substr(0, at), rest = example.substr(at + call.size());
  if (owner != "torch" && owner != "F") return fmt::format("{}.clone().{}_({}", owner, op.name.text(), rest);
  const std::size_t end = rest.find_first_of(",()");
  if (rest[end] == '(' || (op.spellings & kMethod) == 0) return {};
  return fmt::format("({}).clone().{}_({}", rest.substr(0, end), op.name.text(),
                     rest.substr(rest[end] == ',' ? end + 1 : end));
}

void describe_all() {
  std::vector<std::string> examples;
  for (std::string line; std::getline(std::cin, line);) examples.push_back(line);
  for (const Op& op : all_ops()) {
    for (const std::string_view example : op.examples) {
      examples.emplace_back(example);
      if (std::string form = in_place_form(op, example); !form.empty()) examples.push_back(std::move(form));
    }
  }
  const auto backend = kernels::make_cpu_backend(1);
  for (const std::string& example : examples) {
    for (const DType dtype : {DType::Float64, DType::Float16})
      std::cout << describe(example, dtype, *backend) << std::endl;
  }
}

}  // namespace
}  // namespace culprit::engine::ops

int main() {  // NOLINT(bugprone-exception-escape): an example that cannot be parsed should end the test.
  culprit::engine::ops::describe_all();
}
