#include "kernels/backend.h"

#include <omp.h>

#include <cstring>

#include "kernels/cpu/conv_plans.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/memory_pool.h"
#include "kernels/portable/recurrent.h"

namespace culprit::kernels {
namespace {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : threads_(threads > 0 ? threads : omp_get_num_procs()) {}

  BackendInfo info() const override {
    const int width = cpu::vector_width();
    const std::string vectors = width == 16 ? ", AVX-512" : width == 8 ? ", AVX2" : "";
    return {"cpu",
            std::to_string(threads_) + (threads_ == 1 ? " thread" : " threads") + vectors,
            {{"oneDNN", cpu::onednn_version()}}};
  }
  bool is_host() const override { return true; }

  void* allocate(std::size_t bytes) override { return pool_.allocate(bytes); }
  void release(void* memory, std::size_t bytes) noexcept override { pool_.release(memory, bytes); }

  void upload(void* to, const void* from, std::size_t bytes) override { download(to, from, bytes); }
  void download(void* to, const void* from, std::size_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

  void launch(const Kernel& kernel) override {
    omp_set_num_threads(threads_);  // A setting of the calling thread, which other backends share.
    std::visit([this](const auto& chosen) { cpu::run(device_, chosen); }, kernel);
  }

  std::size_t reserve_bytes(const RnnLayer& layer) override { return portable::reserve_bytes(layer); }

  std::optional<RangeViolation> take_range_violation() override {
    return std::exchange(device_.range_violation(), std::nullopt);
  }
  bool take_non_finite_flag() override { return std::exchange(*device_.non_finite_flag(), 0) != 0; }

 private:
  int threads_;
  cpu::MemoryPool pool_;
  cpu::ConvPlans conv_plans_;
  cpu::Device device_{*this, conv_plans_};
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(int threads) { return std::make_unique<CpuBackend>(threads); }

}  // namespace culprit::kernels
