// The libFuzzer entry that tools/fuzz builds.
#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/readers.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const char* const extension = std::getenv("CULPRIT_FUZZ_FORMAT");
  culprit::testing::accepts(extension, {reinterpret_cast<const char*>(data), size});
  return 0;
}
