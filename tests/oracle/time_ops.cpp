// The engine's side of tools/bench-ops. It lists the ops' examples as a line of JSON, and then answers each
// line of stdin:
//
//     load EXAMPLE     its operands as JSON, and then their values as float64
//     forward COUNT    the CPU seconds for running it COUNT times
//     backward COUNT   the same, with its backward pass
#include <nlohmann/json.hpp>

#include <ctime>
#include <iostream>

#include "engine/autograd/backward.h"
#include "engine/lang/examples.h"
#include "engine/ops/op.h"
#include "engine/tensor/context.h"

namespace culprit::engine::ops {
namespace {

using nlohmann::json;

void print_operands(const std::vector<Sample>& operands) {
  json all = json::array();
  for (const Sample& operand : operands) {
    all.push_back({{"name", operand.name},
                   {"shape", json::parse(to_string(operand.shape))},
                   {"dtype", name_of(operand.dtype)},
                   {"differentiable", is_differentiable(operand)}});
  }
  std::cout << all << '\n';
  for (const Sample& operand : operands) {
    const std::span bytes = std::as_bytes(std::span(operand.values));
    std::cout.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  }
}

double cpu_seconds() {
  timespec now{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

double seconds_for(ExampleRun& run, int count, bool with_backward) {
  const auto needs_gradient = [](const Tensor& tensor) { return tensor.requires_grad(); };
  BackwardRequest request;
  std::ranges::copy_if(run.inputs(), std::back_inserter(request.inputs), needs_gradient);
  for (const Tensor& result : run.results()) {
    if (needs_gradient(result)) request.seeds.push_back(Tensor::full(result.shape(), 1, result.dtype()));
  }
  context().backend->wait();
  const double start = cpu_seconds();
  for (int i = 0; i < count; ++i) {
    run.run_again();
    if (!with_backward) continue;
    std::ranges::copy_if(run.results(), std::back_inserter(request.roots), needs_gradient);
    gradients(request);
    request.roots.clear();
  }
  context().backend->wait();
  return cpu_seconds() - start;
}

void serve() {
  json examples;
  for (const Op& op : all_ops()) {
    for (const std::string_view example : op.examples) examples[op.name.text()].push_back(example);
  }
  std::cout << examples << std::endl;

  const auto backend = kernels::make_cpu_backend(1);
  std::optional<ExampleRun> run;
  for (std::string verb, rest; std::cin >> verb >> std::ws && std::getline(std::cin, rest);) {
    try {
      if (verb == "load") {
        const std::vector<Sample> operands = example_operands(rest, DType::Float32);
        run.emplace(rest, operands, *backend);
        print_operands(operands);
      } else {
        std::cout << json(seconds_for(run.value(), std::stoi(rest), verb == "backward")) << '\n';
      }
    } catch (const std::runtime_error&) {
      std::cout << "null\n";  // An example that has been enlarged may no longer fit together.
    }
    std::cout.flush();
  }
}

}  // namespace
}  // namespace culprit::engine::ops

int main() {  // NOLINT(bugprone-exception-escape): a request that makes no sense should end the benchmark.
  culprit::engine::ops::serve();
}
