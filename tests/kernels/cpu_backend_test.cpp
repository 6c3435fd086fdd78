#include "tests/kernels/harness.h"

namespace culprit::kernels::testing {
namespace {

TEST_CASE("a kernel that is held back reads the values of its own time, whoever has its memory by then") {
  const std::unique_ptr<Backend> backend = make_cpu_backend(1);
  const auto floats = [&](std::int64_t count) {
    return contiguous_array(backend->allocate(count * sizeof(float)), DType::Float32, {count});
  };
  const auto release = [&](const Array& array) {
    backend->release(array.data, array.numel() * sizeof(float));
  };
  constexpr int kRounds = 24;
  const Array seen = floats(2 * kRounds);
  Values expected;
  // Sizes that keep growing make the pool give idle pages back to the system.
  std::int64_t count = 1 << 16;
  for (int round = 0; round < kRounds; ++round, count += count / 4) {
    const Array first = floats(count), middle = narrowed(first, 0, count / 2, 1);
    const float value = round + 1;
    backend->upload(middle.data, &value, sizeof value);
    backend->launch(Copy{narrowed(seen, 0, 2 * round, 1), middle});
    release(first);
    const Array second = floats(count), same_place = narrowed(second, 0, count / 2, 1);
    backend->upload_from(same_place.data, sizeof value,
                         [&](std::byte* to) { store_element(to, DType::Float32, 0, -value); });
    backend->launch(Copy{narrowed(seen, 0, 2 * round + 1, 1), same_place});
    release(second);
    expected.insert(expected.end(), {value, -value});
  }
  std::vector<float> actual(expected.size());
  backend->download(actual.data(), seen.data, actual.size() * sizeof(float));
  release(seen);
  CHECK(Values(actual.begin(), actual.end()) == expected);
}

}  // namespace
}  // namespace culprit::kernels::testing
