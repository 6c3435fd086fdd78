#include "generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <cstring>
#include <random>

#include "launch.h"

namespace sim {
namespace {

struct Generator final : c10::GeneratorImpl {
  Generator() : GeneratorImpl(kDevice, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  void set_current_seed(std::uint64_t seed) override { philox = {seed, 0}; }
  std::uint64_t current_seed() const override { return philox.seed; }
  void set_offset(std::uint64_t offset) override { philox.offset = offset; }
  std::uint64_t get_offset() const override { return philox.offset; }

  std::uint64_t seed() override {
    set_current_seed(std::random_device()());
    return philox.seed;
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    refuse_during_capture();
    const at::TensorBase state = at::detail::empty_cpu({sizeof philox}, at::kByte);
    std::memcpy(state.mutable_data_ptr(), &philox, sizeof philox);
    return state.getIntrusivePtr();
  }

  void set_state(const c10::TensorImpl& state) override {
    refuse_during_capture();
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof philox, "RNG state is wrong size");
    std::memcpy(&philox, state.data(), sizeof philox);
  }

  Generator* clone_impl() const override {
    auto* clone = new Generator;
    clone->philox = philox;
    return clone;
  }

  Philox philox;
};

}  // namespace

at::Generator new_generator() { return at::make_generator<Generator>(); }

const at::Generator& default_generator() {
  static const auto* generator = new at::Generator(new_generator());
  return *generator;
}

Philox& default_philox() { return default_generator().get<Generator>()->philox; }

at::Generator draw_host_generator(const std::optional<at::Generator>& generator) {
  at::Generator source = generator && generator->defined() ? *generator : default_generator();
  TORCH_CHECK(source.device() == kDevice, "Expected a 'sim' device type for generator but found '",
              source.device().type(), "'");
  const std::lock_guard lock(source.mutex());
  Philox& philox = source.get<Generator>()->philox;
  std::seed_seq mixer{philox.seed, philox.seed >> 32, philox.offset};
  std::uint32_t seed;
  mixer.generate(&seed, &seed + 1);
  philox.offset += 4;
  return at::detail::createCPUGenerator(seed);
}

}  // namespace sim
