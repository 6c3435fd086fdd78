// Random numbers. As on CUDA, a generator's state is a seed and an offset that each kernel moves on.
#pragma once

#include <ATen/core/Generator.h>

namespace sim {

struct Philox {
  std::uint64_t seed = c10::default_rng_seed_val;
  std::uint64_t offset = 0;
};

at::Generator new_generator();
const at::Generator& default_generator();
Philox& default_philox();

/// A CPU generator for one kernel, drawn from one of the device's or else from its default.
at::Generator draw_host_generator(const std::optional<at::Generator>& generator);

}  // namespace sim
