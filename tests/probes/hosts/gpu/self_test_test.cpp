#include "probes/hosts/engine/gpu/self_test.h"

#include "probes/hosts/engine/gpu/probed_backend.h"
#include "probes/hosts/engine/gpu/timeline.h"
#include "tests/support/catch.h"

using namespace culprit;
using namespace culprit::probes;

TEST_CASE("the quick self-test launches every kernel of the table") {
  Timeline timeline;
  const auto tested = open_probed_cpu(1, "", &timeline);
  const auto reference = kernels::make_cpu_backend(1);
  for (const KernelFamily& family : core_families()) {
    CHECK_THAT(compare_backends(family, *tested, *reference),
               Catch::Matchers::Equals(std::vector<std::string>()));
  }
  CHECK(check_flags(*tested) == std::nullopt);

  const std::string trace = timeline.to_json();
  [&]<class... Kernels>(const std::variant<Kernels...>&) {
    for (const std::string& name : {kernel_name(Kernels())...}) {
      CAPTURE(name);
      CHECK(trace.find('"' + name + '"') != std::string::npos);
    }
  }(kernels::Kernel());
}
