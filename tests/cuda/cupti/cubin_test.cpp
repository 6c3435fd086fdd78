#include "probes/hosts/cuda/cubin.h"

#include <map>

#include "tests/cuda/support.h"
#include "tests/support/catch.h"

using namespace culprit::probes::cupti;
using namespace culprit::testing;

TEST_CASE("nvcc's own cubins tell which kernels can assert") {
  const std::string architecture = GENERATE("75", "90", "120");
  const std::string cubin = read_bytes(beside_tests("cubins/traps_sm_" + architecture + ".cubin"));
  std::map<std::string_view, bool> can_assert;
  for (const CubinKernel& kernel : read_cubin(cubin)) can_assert[kernel.name] = kernel.can_assert;
  CHECK(can_assert ==
        decltype(can_assert){
            {"asserting", true}, {"asserting_in_callee", true}, {"harmless", false}, {"wild_write", false}});
}

TEST_CASE("a damaged cubin is read within its bounds") {
  const std::string cubin = read_bytes(beside_tests("cubins/traps_sm_90.cubin"));
  REQUIRE(read_cubin(cubin).size() == 4);
  CHECK(read_cubin(cubin.substr(0, cubin.size() / 2)).empty());
  CHECK(read_cubin("// PTX").empty());
  int escaped = 0;
  for (std::size_t i = 0; i < cubin.size(); ++i) {
    std::string damaged = cubin;
    damaged[i] = '\xff';
    for (const CubinKernel& kernel : read_cubin(damaged)) {
      escaped += kernel.name.data() < damaged.data() || kernel.name.end() > damaged.data() + damaged.size();
    }
  }
  CHECK(escaped == 0);
}
