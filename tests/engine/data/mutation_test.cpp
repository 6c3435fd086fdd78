#include <random>

#include "tests/engine/data/columns.h"
#include "tests/fuzz/readers.h"

using namespace culprit::testing;

namespace {

std::string mutated(std::string bytes, std::mt19937& random) {
  const std::size_t at = random() % bytes.size(), length = 1 + random() % 4;
  switch (random() % 4) {
    case 0: return bytes.erase(at, length);
    case 1: return bytes.insert(at, bytes.substr(random() % bytes.size(), length));
    case 2: return bytes.replace(at, length, length, '\xFF');
    default: return bytes.replace(at, 1, 1, static_cast<char>(random()));
  }
}

}  // namespace

TEST_CASE("a damaged file is either read or refused as bad input") {
  const std::string name =
      GENERATE("every_key.json", "block.code", "fortran.npy", "stored.npz", "deflated.npz", "two.safetensors",
               "int32.idx", "int32.idx.gz", "semicolons.csv", "palette.png", "rgb.jpg", "progressive.jpg",
               "zip64_stored.npz");
  const std::string extension = name.substr(name.rfind('.') + 1), original = sample_file(name);
  CAPTURE(name);
  REQUIRE(accepts(extension, original));
  std::mt19937 random(4);
  int refused = 0;
  for (int round = 0; round < 300; ++round) refused += accepts(extension, mutated(original, random)) ? 0 : 1;
  CHECK(refused > 0);
}
