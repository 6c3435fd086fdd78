// The CUDA runtime. Work is done as soon as it is queued.
#include <sys/mman.h>

#include <cstdio>
#include <cstring>
#include <map>

#include "tests/cuda/fakes/driver.h"
#include "tests/cuda/simulator/gpu.h"

namespace culprit::testing::simulator {
namespace {

constexpr std::size_t kMemory = std::size_t{1} << 30;
constexpr std::size_t kAlignment = 256;

class Arena {
 public:
  /// Memory that is new or freed reads as NaN.
  cudaError_t allocate(void** memory, std::size_t bytes) {
    bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
    if (auto spare = spare_.extract(bytes)) {
      *memory = spare.mapped();
    } else if (bytes > kMemory - used) {
      return cudaErrorMemoryAllocation;
    } else {
      *memory = base + std::exchange(used, used + bytes);
      spoil(*memory, bytes);
    }
    sizes_[*memory] = bytes;
    return cudaSuccess;
  }

  cudaError_t release(void* memory) {
    const auto block = sizes_.extract(memory);
    require(!block.empty(), "only what was allocated is freed, once");
    spoil(memory, block.mapped());
    spare_.emplace(block.mapped(), memory);
    return cudaSuccess;
  }

  bool holds(const void* address) const { return address >= base && address < base + kMemory; }

  char* const base = static_cast<char*>(
      mmap(nullptr, kMemory, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::size_t used = 0;
  std::int64_t openings = 0;

 private:
  static void spoil(void* memory, std::size_t bytes) {
    const OnDevice access;
    std::memset(memory, 0xff, bytes);
  }

  std::map<void*, std::size_t> sizes_;
  std::multimap<std::size_t, void*> spare_;
};

Arena& arena() {
  static auto* const kept = new Arena;
  return *kept;
}

template <class Handle>
cudaError_t make_handle(Handle* handle) {
  *handle = reinterpret_cast<Handle>(&arena());
  return cudaSuccess;
}

cudaError_t last_error() { return static_cast<cudaError_t>(driver::sticky_error()); }

}  // namespace

OnDevice::OnDevice() {
  if (arena().openings++ == 0) mprotect(arena().base, kMemory, PROT_READ | PROT_WRITE);
}

OnDevice::~OnDevice() {
  // The kernel tests launch too often to pay for this, and their arrays are the host's to read anyway.
  static const bool stays_open = std::getenv("CULPRIT_TEST_DEVICE") != nullptr;
  if (!stays_open && --arena().openings == 0) mprotect(arena().base, kMemory, PROT_NONE);
}

kernels::Backend& host_backend() {
  static auto* const backend = kernels::make_cpu_backend(1).release();
  return *backend;
}

void compute(const kernels::Kernel& kernel) {
  enqueue({"harmless", [kernel] {
             host_backend().launch(kernel);
             host_backend().wait();
           }});
}

void require(bool condition, std::string_view rule) {
  if (condition) return;
  std::fprintf(stderr, "simulated GPU: a rule was broken: %.*s\n", static_cast<int>(rule.size()),
               rule.data());
  std::abort();
}

double scalar_at(const void* address, kernels::DType dtype) {
  return load_element(address, std::max(dtype, kernels::DType::Float32), 0);
}

}  // namespace culprit::testing::simulator

using namespace culprit::testing;
using namespace culprit::testing::simulator;

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {.name = "Simulated GPU", .totalGlobalMem = kMemory, .major = 7, .minor = 5};
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = attribute == cudaDevAttrMemoryPoolsSupported;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int /*device*/) {
  static const bool started = (driver::start(), true);
  return started ? last_error() : cudaErrorUnknown;
}

const char* cudaGetErrorString(cudaError_t /*error*/) { return "a simulated error"; }
cudaError_t cudaGetLastError() { return last_error(); }
cudaError_t cudaDeviceSynchronize() {
  if (is_capturing()) return cudaErrorStreamCaptureUnsupported;
  return static_cast<cudaError_t>(driver::wait_for_context());
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  require(stream != nullptr, "the default stream is not used");
  return static_cast<cudaError_t>(cuStreamSynchronize(nullptr));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return make_handle(stream);
}
cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return last_error(); }
cudaError_t cudaStreamWaitEvent(cudaStream_t /*stream*/, cudaEvent_t /*event*/, unsigned /*flags*/) {
  return last_error();
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) { return make_handle(event); }
cudaError_t cudaEventDestroy(cudaEvent_t /*event*/) { return last_error(); }
cudaError_t cudaEventRecord(cudaEvent_t /*event*/, cudaStream_t /*stream*/) { return last_error(); }
cudaError_t cudaEventSynchronize(cudaEvent_t /*event*/) { return last_error(); }

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* /*properties*/) {
  return make_handle(pool);
}
cudaError_t cudaMemPoolDestroy(cudaMemPool_t /*pool*/) { return last_error(); }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*attribute*/, void* /*value*/) {
  return last_error();
}
cudaError_t cudaMallocFromPoolAsync(void** memory, size_t bytes, cudaMemPool_t /*pool*/,
                                    cudaStream_t /*stream*/) {
  return last_error() != cudaSuccess ? last_error() : arena().allocate(memory, bytes);
}
cudaError_t cudaFreeAsync(void* memory, cudaStream_t /*stream*/) { return arena().release(memory); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = kMemory;
  *free = kMemory - arena().used;
  return cudaSuccess;
}

// What the module sets aside at its start stays outside the arena, whose every page makes a launch slower.
cudaError_t cudaMalloc(void** memory, size_t bytes) { return cudaMallocHost(memory, bytes); }
cudaError_t cudaFree(void* memory) { return cudaFreeHost(memory); }
cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  *memory = std::malloc(bytes);
  std::memset(*memory, 0x55, std::min(bytes, kAlignment));  // Flags must not count on zeros.
  return cudaSuccess;
}
cudaError_t cudaFreeHost(void* memory) {
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t /*stream*/) {
  require(!is_capturing(), "only commands are captured");
  require(kind != cudaMemcpyHostToDevice || !arena().holds(from), "an upload is from the host");
  require(kind != cudaMemcpyDeviceToHost || !arena().holds(to), "a download is to the host");
  const OnDevice access;
  std::memcpy(to, from, bytes);
  return last_error();
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t /*stream*/) {
  const OnDevice access;
  std::memset(memory, value, bytes);
  return last_error();
}
