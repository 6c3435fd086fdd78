#include <dlfcn.h>

#include <numeric>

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
  // More than all the slots for uploads hold together.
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

void check_backend(Backend& backend) {
  SECTION("transfers") { check_transfers(backend); }
  SECTION("the first offender") { check_range_violation(backend); }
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
