#include "probes/hosts/cuda/inject/call_site.h"

#include "tests/support/catch.h"

using namespace culprit::probes::cupti;

TEST_CASE("the call site is past a static runtime and nvcc's stubs") {
  const Frame stack[] = {{"libculprit_inject.so"},
                         {"libcupti.so.13"},
                         {"libcuda.so.1"},
                         {"app", "unnamed_part_of_the_runtime"},
                         {"app", "__cudaLaunchKernel"},
                         {"app", "_Z26__device_stub__ZN1a5scaleEPfPf"},
                         {"app", "_ZN1a5scaleEPf", "app.cu", 4},
                         {"app", "_Z11cudaTrainerv", "app.cu", 20},
                         {"app", "scale", "app.cu", 30}};
  const auto site = call_site(stack, "_ZN1a5scaleEPf");
  CHECK(site.line == 20);
  CHECK(site.op == "cudaTrainer");
}

TEST_CASE("the call site of a library's kernel is the call into that library") {
  const Frame stack[] = {
      {"libcuda.so.1"}, {"libcublasLt.so.13"}, {"libcublas.so.13", "cublasSgemm_v2"}, {"app"}};
  CHECK(call_site(stack, "sgemm_kernel").module == "app");
  CHECK(call_site(std::span(stack).first(3), "sgemm_kernel").module.empty());
}
