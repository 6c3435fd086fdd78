#include "kernels/cuda/backend.h"

#include "kernels/cuda/cublas.h"
#include "kernels/cuda/cudnn/cudnn.h"
#include "kernels/cuda/transfers.h"
#include "kernels/device_fault.h"
#include "kernels/portable/recurrent.h"
#include "kernels/portable/view.h"

namespace culprit::kernels::cuda {
namespace {

constexpr int kFirstWithBfloat16 = 80;
constexpr std::size_t kTicketBytes = ColumnGrid::kBusyBlocks * sizeof(unsigned);

class CudaBackend final : public Backend {
 public:
  CudaBackend(const GpuSurvey& found, const GpuOptions& options)
      : info_{"cuda", found.devices.front().name, found.libraries},
        wait_after_launch_(options.wait_after_launch),
        commands_(stream_, options.graphs && !options.wait_after_launch),
        queue_{.backend = *this,
               .commands = commands_,
               .flags = static_cast<Flags*>(static_cast<void*>(flag_memory_)),
               .tickets = static_cast<unsigned*>(static_cast<void*>(ticket_memory_)),
               // Not a share of what is free, or a replay might choose another algorithm.
               .workspace_limit = found.devices.front().memory / 8,
               .tf32 = options.tf32,
               .native_bfloat16 = found.devices.front().capability >= kFirstWithBfloat16} {
    forget_offender();
    lower_non_finite_flag();
    check(cudaMemsetAsync(ticket_memory_, 0, kTicketBytes, stream_));
  }

  /// Queued work uses memory that the members own.
  ~CudaBackend() override { cudaStreamSynchronize(stream_); }

  BackendInfo info() const override { return info_; }
  bool is_host() const override { return false; }

  void* allocate(std::size_t bytes) override { return pool_.allocate(bytes); }
  void release(void* memory, std::size_t bytes) noexcept override { pool_.release(memory, bytes); }

  void upload(void* to, const void* from, std::size_t bytes) override { transfers_.upload(to, from, bytes); }
  void upload_from(void* to, std::size_t bytes, const std::function<void(std::byte*)>& write) override {
    transfers_.upload_from(to, bytes, write);
  }

  void download(void* to, const void* from, std::size_t bytes) override {
    send_flags();  // A step reads its loss and then the flags, and so waits only once.
    transfers_.download(to, from, bytes);
  }

  void wait() override { commands_.wait(); }

  void launch(const Kernel& kernel) override {
    if (const auto* range = std::get_if<CheckRange>(&kernel)) {
      // A finding that nobody took must not pass for this check's.
      if (checked_) forget_offender();
      checked_ = range->in;
    }
    if (!std::visit([&](const auto& alternative) { return run_in_library(alternative); }, kernel)) {
      launch_own(queue_, kernel);
    }
    flags_are_sent_ = false;
    if (wait_after_launch_) wait();
  }

  std::size_t reserve_bytes(const RnnLayer& layer) override {
    return std::max(cudnn_.reserve_bytes(layer), portable::reserve_bytes(layer));
  }

  std::optional<RangeViolation> take_range_violation() override {
    const Array checked = std::exchange(checked_, {});
    const unsigned long long offender = flags().first_offender;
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
    if (flags().non_finite == 0) return false;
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

  /// The caller waits.
  void send_flags() {
    if (!flags_are_sent_) copy_bytes(queue_, flags_on_host_, queue_.flags, sizeof(Flags));
    flags_are_sent_ = true;
  }

  Flags flags() {
    if (!flags_are_sent_) {
      send_flags();
      wait();
    }
    return *static_cast<const Flags*>(static_cast<void*>(flags_on_host_));
  }

  template <class T>
  void set_bytes(T* on_device, int byte) {
    commands_.flush();
    check(cudaMemsetAsync(on_device, byte, sizeof(T), stream_));
    flags_are_sent_ = false;
  }
  void forget_offender() { set_bytes(&queue_.flags->first_offender, 0xff); }
  void lower_non_finite_flag() { set_bytes(&queue_.flags->non_finite, 0); }

  BackendInfo info_;
  bool wait_after_launch_;
  Stream stream_{cudaStreamCreateWithFlags, cudaStreamNonBlocking};
  CommandStream commands_;
  Pool pool_{commands_};
  DeviceMemory flag_memory_{cudaMalloc, sizeof(Flags)};
  DeviceMemory ticket_memory_{cudaMalloc, kTicketBytes};
  PinnedMemory flags_on_host_{cudaMallocHost, sizeof(Flags)};
  bool flags_are_sent_ = false;
  Queue queue_;
  Transfers transfers_{queue_};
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
