#include "kernels/backend.h"

#include <omp.h>

#include <cstring>

#include "kernels/cpu/conv_plans.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/memory_pool.h"
#include "kernels/portable/recurrent.h"

namespace culprit::kernels {
namespace {

/// Runs each kernel at once. It is the backend that kernels see, and has their working memory.
class DirectBackend final : public Backend {
 public:
  explicit DirectBackend(int threads) : threads_(threads > 0 ? threads : omp_get_num_procs()) {}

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

/// Holds launches back until there are many, or a result is wanted. A large kernel empties the caches, so the
/// caller's own work between two launches would take several times as long.
class QueuedBackend final : public Backend {
 public:
  explicit QueuedBackend(int threads) : direct_(threads) { queue_.reserve(kMostQueued); }

  BackendInfo info() const override { return direct_.info(); }
  bool is_host() const override { return true; }

  /// As on a GPU's stream, a block may go to its next owner at once, whose kernels come later.
  void* allocate(std::size_t bytes) override {
    queued_bytes_ += bytes;
    return pool_.allocate(bytes);
  }
  void release(void* memory, std::size_t bytes) noexcept override { pool_.release(memory, bytes); }

  void upload(void* to, const void* from, std::size_t bytes) override { idle().upload(to, from, bytes); }
  void upload_from(void* to, std::size_t bytes, const std::function<void(std::byte*)>& write) override {
    idle().upload_from(to, bytes, write);
  }
  void download(void* to, const void* from, std::size_t bytes) override { idle().download(to, from, bytes); }

  void launch(const Kernel& kernel) override {
    // A copy of the variant would be as long as its largest kernel.
    std::visit([this](const auto& chosen) { queue_.emplace_back(chosen); }, kernel);
    if (queue_.size() == kMostQueued || queued_bytes_ > kMostQueuedBytes) wait();
  }

  void wait() override {
    queued_bytes_ = 0;
    try {
      for (const Kernel& kernel : queue_) direct_.launch(kernel);
    } catch (...) {
      queue_.clear();
      throw;
    }
    queue_.clear();
  }

  std::size_t reserve_bytes(const RnnLayer& layer) override { return direct_.reserve_bytes(layer); }

  std::optional<RangeViolation> take_range_violation() override { return idle().take_range_violation(); }
  bool take_non_finite_flag() override { return idle().take_non_finite_flag(); }

 private:
  static constexpr std::size_t kMostQueued = 256;
  /// Of new results. Nothing can interrupt a wait, so it has to be short.
  static constexpr std::size_t kMostQueuedBytes = 128 << 20;

  Backend& idle() {
    wait();
    return direct_;
  }

  DirectBackend direct_;
  std::vector<Kernel> queue_;
  std::size_t queued_bytes_ = 0;
  cpu::MemoryPool pool_{[this] { wait(); }};
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(int threads) { return std::make_unique<QueuedBackend>(threads); }

}  // namespace culprit::kernels
