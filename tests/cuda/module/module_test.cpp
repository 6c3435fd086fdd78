#include <dlfcn.h>

#include <numeric>
#include <span>

#include "kernels/gpu.h"
#include "kernels/layout.h"
#include "tests/cuda/support.h"
#include "tests/support/catch.h"

using namespace culprit::kernels;
using namespace culprit::testing;

namespace {

decltype(&culprit_cuda_module) entry_of(const std::filesystem::path& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) FAIL(dlerror());
  return reinterpret_cast<decltype(&culprit_cuda_module)>(dlsym(library, "culprit_cuda_module"));
}

void check_transfers(Backend& backend) {
  // More than the pinned memory holds.
  std::vector<std::int32_t> sent(9'000'001), received(sent.size());
  std::iota(sent.begin(), sent.end(), 0);
  const std::size_t bytes = sent.size() * sizeof sent[0];
  void* memory = backend.allocate(bytes);
  backend.upload(memory, sent.data(), bytes);
  backend.download(received.data(), memory, bytes);
  backend.release(memory, bytes);
  CHECK(std::ranges::equal(sent, received));
}

void check_range_violation(Backend& backend) {
  std::vector<std::int64_t> labels(1000, 3);
  labels[9] = -100;
  labels[450] = 10;
  labels[203] = -1;
  const Array stored = contiguous_array(backend.allocate(8000), DType::Int64, {100, 10});
  backend.upload(stored.data, labels.data(), 8000);

  backend.launch(CheckRange{transposed(stored), 0, 9, -100});
  backend.launch(CheckRange{narrowed(stored, 0, 0, 20), 0, 9, -100});
  CHECK_FALSE(backend.take_range_violation());

  backend.launch(CheckRange{transposed(stored), -1, 9, -100});
  CHECK(backend.take_range_violation().value().index == 45);

  backend.launch(CheckRange{transposed(stored), 0, 10, -100});
  const RangeViolation violation = backend.take_range_violation().value();
  CHECK(violation.index == 320);
  CHECK(violation.value == -1);
  CHECK(violation.block == 1);
  CHECK(violation.thread == 64);
  backend.release(stored.data, 8000);
}

/// Steps that recur, with a number that changes, an operand that moves, and one that takes another course.
void check_recurring_steps(Backend& backend) {
  constexpr int kSide = 16, kCount = kSide * kSide, kSteps = 30;
  const auto matrix = [&] {
    return contiguous_array(backend.allocate(kCount * sizeof(float)), DType::Float32, {kSide, kSide});
  };
  const Array inputs[] = {matrix(), matrix()}, ones = matrix(), out = matrix();
  backend.launch(Fill{ones, 1});
  for (int step = 0; step < kSteps; ++step) {
    CAPTURE(step);
    const Array& in = inputs[step / 10 % 2];
    std::vector<float> values(kCount, static_cast<float>(step));
    backend.upload(in.data, values.data(), kCount * sizeof(float));
    backend.launch(MatMul{out, in, ones});
    if (step == 25) backend.launch(Map{MapOp::Neg, out, out});
    for (int i = 0; i < 50; ++i) backend.launch(Map{MapOp::Add, out, out, step + 1.});
    backend.launch(ScanNonFinite{out});
    backend.download(values.data(), out.data, kCount * sizeof(float));
    CHECK(values.back() == (step == 25 ? -step : step) * kSide + 50 * (step + 1));
    CHECK_FALSE(backend.take_non_finite_flag());
  }
  for (const Array& array : {inputs[0], inputs[1], ones, out})
    backend.release(array.data, kCount * sizeof(float));
}

/// More than one launch holds, and then two that depend on those before.
void check_updates(Backend& backend) {
  constexpr std::int64_t kParameters = 40, kCount = 300;
  std::vector<float> values((kParameters + 1) * kCount);
  const std::size_t bytes = values.size() * sizeof(float);
  const Array all = contiguous_array(backend.allocate(bytes), DType::Float32, {kParameters + 1, kCount});
  const Array ones = slice(all, kParameters);
  backend.launch(Fill{all, 1});
  for (int i = 0; i < kParameters; ++i) backend.launch(SgdUpdate{{slice(all, i), ones, 1. * i}});
  backend.launch(SgdUpdate{{slice(all, 0), slice(all, kParameters - 1), 1}});
  backend.launch(
      SgdUpdate{{.parameter = slice(all, 0), .gradient = ones, .learning_rate = 0.5, .weight_decay = 1}});
  backend.download(values.data(), all.data, bytes);
  for (int i = 0; i < kParameters; ++i)
    CHECK(std::ranges::count(std::span(values).subspan(i * kCount, kCount), i == 0 ? 19 : 1 - i) == kCount);
  backend.release(all.data, bytes);
}

void check_backend(Backend& backend) {
  SECTION("transfers") { check_transfers(backend); }
  SECTION("the first offender") { check_range_violation(backend); }
  SECTION("updates") { check_updates(backend); }
  SECTION("steps that recur") { check_recurring_steps(backend); }
  SECTION("the order of releases does not change the next address") {
    void *first = backend.allocate(4000), *second = backend.allocate(4000);
    for (void* memory : {std::min(first, second), std::max(first, second)}) backend.release(memory, 4000);
    CHECK(backend.allocate(4000) == std::min(first, second));
    backend.release(std::min(first, second), 4000);
  }
  SECTION("a full device") {
    CHECK_THROWS_WITH(backend.allocate(std::size_t{1} << 42), has_text("no room for 4.0 TiB, with "));
    backend.release(backend.allocate(0), 0);
    CHECK_FALSE(backend.take_non_finite_flag());
  }
}

}  // namespace

TEST_CASE("the module loads on any machine, and either has a GPU or says why not") {
  const GpuSurvey survey = cuda_module().survey();
  CHECK(survey.libraries.back().first == "cuDNN");
  CHECK(survey.libraries.back().second.starts_with("9."));
  if (survey.problem.empty()) {
    CHECK(cuda_module().make_backend({})->info().name == survey.devices.at(0).name);
  } else {
    CHECK_THROWS_AS(cuda_module().make_backend({}), GpuUnavailable);
    if (!has_cuda_driver()) CHECK_THAT(survey.problem, has_text("no NVIDIA driver"));
  }
}

TEST_CASE("the module refuses a culprit with another table of kernels") {
  CHECK(entry_of(cuda_module_path())(std::variant_size_v<Kernel> + 1, sizeof(Kernel)) == nullptr);
}

TEST_CASE("the backend on a GPU", "[gpu]") {
  if (const std::string problem = cuda_module().survey().problem; !problem.empty()) {
    return skip_for_lack_of_gpu(problem);
  }
  check_backend(*cuda_module().make_backend({}));
}

TEST_CASE("the backend on a simulated GPU") {
  const auto entry = entry_of(beside_tests("fakes/libsimulated_cuda.so"));
  check_backend(*entry(std::variant_size_v<Kernel>, sizeof(Kernel))->make_backend({}));
}

TEST_CASE("steps that recur go out as graphs, unless that is forbidden or fails") {
  const std::filesystem::path path = beside_tests("fakes/libsimulated_cuda.so");
  const CudaModule& module = *entry_of(path)(std::variant_size_v<Kernel>, sizeof(Kernel));
  const auto graph_launches =
      reinterpret_cast<int (*)()>(dlsym(dlopen(path.c_str(), RTLD_NOW), "simulated_graph_launches"));
  const auto graphs_under = [&](const GpuOptions& options) {
    const int before = graph_launches();
    check_recurring_steps(*module.make_backend(options));
    return graph_launches() - before;
  };
  const int graphs = graphs_under({});
  CHECK(graphs > 60);
  CHECK(graphs_under({.graphs = false}) == 0);

  setenv("FAKE_GPU_FAULT", "uncapturable", 1);
  const int without_products = graphs_under({});
  unsetenv("FAKE_GPU_FAULT");
  CHECK(without_products > 0);
  CHECK(without_products < graphs);
}
