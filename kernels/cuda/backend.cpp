#include "kernels/cuda/backend.h"

#include "kernels/cuda/cublas.h"
#include "kernels/cuda/cudnn/cudnn.h"
#include "kernels/cuda/memory.h"
#include "kernels/device_fault.h"
#include "kernels/portable/recurrent.h"
#include "kernels/portable/view.h"

namespace culprit::kernels::cuda {
namespace {

constexpr int kFirstWithBfloat16 = 80;

class CudaBackend final : public Backend {
 public:
  CudaBackend(const GpuSurvey& found, const GpuOptions& options)
      : info_{"cuda", found.devices.front().name, found.libraries},
        wait_after_launch_(options.wait_after_launch),
        queue_{.backend = *this,
               .stream = stream_,
               .flags = static_cast<Flags*>(static_cast<void*>(flag_memory_)),
               // Not a share of what is free, or a replay might choose another algorithm.
               .workspace_limit = found.devices.front().memory / 8,
               .tf32 = options.tf32,
               .native_bfloat16 = found.devices.front().capability >= kFirstWithBfloat16} {
    forget_offender();
    lower_non_finite_flag();
  }

  /// Queued work uses memory that the members own.
  ~CudaBackend() override { cudaStreamSynchronize(stream_); }

  BackendInfo info() const override { return info_; }
  bool is_host() const override { return false; }

  void* allocate(std::size_t bytes) override { return pool_.allocate(bytes); }
  void release(void* memory, std::size_t /*bytes*/) noexcept override { pool_.release(memory); }

  void upload(void* to, const void* from, std::size_t bytes) override { uploader_.upload(to, from, bytes); }

  void download(void* to, const void* from, std::size_t bytes) override {
    if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_));
    wait();
  }

  void launch(const Kernel& kernel) override {
    if (const auto* range = std::get_if<CheckRange>(&kernel)) {
      // A finding that nobody took must not pass for this check's.
      if (checked_) forget_offender();
      checked_ = range->in;
    }
    if (!std::visit([&](const auto& alternative) { return run_in_library(alternative); }, kernel)) {
      launch_own(queue_, kernel);
    }
    if (wait_after_launch_) wait();
  }

  std::size_t reserve_bytes(const RnnLayer& layer) override {
    return std::max(cudnn_.reserve_bytes(layer), portable::reserve_bytes(layer));
  }

  std::optional<RangeViolation> take_range_violation() override {
    const Array checked = std::exchange(checked_, {});
    const unsigned long long offender = read(&queue_.flags->first_offender);
    if (offender == Flags::kNoOffender) return std::nullopt;

    forget_offender();
    const auto index = static_cast<std::int64_t>(offender);
    const Grid grid = Grid::of_items(checked.numel());
    const std::size_t size = size_of(checked.dtype);
    std::uint64_t element = 0;
    download(&element, static_cast<const char*>(checked.data) + portable::View(checked).offset(index) * size,
             size);
    return RangeViolation{.index = index,
                          .value = load_element(&element, checked.dtype, 0),
                          .kernel = std::string(kRangeCheckKernel),
                          .block = grid.block_of(index),
                          .thread = grid.thread_of(index)};
  }

  bool take_non_finite_flag() override {
    if (read(&queue_.flags->non_finite) == 0) return false;
    lower_non_finite_flag();
    return true;
  }

  std::vector<Fallback> take_fallbacks() override { return cudnn_.take_fallbacks(); }

 private:
  template <class AnyKernel>
  bool run_in_library(const AnyKernel& kernel) {
    if constexpr (requires { cublas_.run(kernel); }) return cublas_.run(kernel);
    if constexpr (requires { cudnn_.run(kernel); }) return cudnn_.run(kernel);
    return false;
  }

  void wait() { check(cudaStreamSynchronize(stream_)); }

  template <class T>
  T read(const T* on_device) {
    T value{};
    download(&value, on_device, sizeof value);
    return value;
  }

  template <class T>
  void set_bytes(T* on_device, int byte) {
    check(cudaMemsetAsync(on_device, byte, sizeof(T), stream_));
  }
  void forget_offender() { set_bytes(&queue_.flags->first_offender, 0xff); }
  void lower_non_finite_flag() { set_bytes(&queue_.flags->non_finite, 0); }

  BackendInfo info_;
  bool wait_after_launch_;
  Stream stream_{cudaStreamCreateWithFlags, cudaStreamNonBlocking};
  Pool pool_{stream_};
  Uploader uploader_{stream_};
  DeviceMemory flag_memory_{cudaMalloc, sizeof(Flags)};
  Queue queue_;
  Cublas cublas_{queue_};
  Cudnn cudnn_{queue_};
  Array checked_;  ///< The operand of a CheckRange whose result has not been taken.
};

}  // namespace

std::unique_ptr<Backend> make_backend(const GpuSurvey& found, const GpuOptions& options) {
  // cuDNN's RNNs call cuBLAS on several streams, and repeat exactly only with workspaces of a fixed size.
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*overwrite=*/0);
  check(cudaSetDevice(0));
  return std::make_unique<CudaBackend>(found, options);
}

}  // namespace culprit::kernels::cuda
