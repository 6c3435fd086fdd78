#include "tests/cuda/fakes/driver.h"

#include <dlfcn.h>

#include <cstdio>

#include "tests/cuda/fakes/cupti.h"
#include "tests/cuda/fixtures/traps.h"
#include "tests/cuda/support.h"

namespace culprit::testing::driver {
namespace {

struct State {
  CUresult unnoticed = CUDA_SUCCESS;
  CUresult sticky = CUDA_SUCCESS;
  bool capturing = false;
  bool capture_spoiled = false;
  std::uint32_t correlation = 0;
  std::vector<CUstream> waits;
} state;

CUresult call(CUpti_CallbackId id, const void* parameters, const char* symbol, auto work) {
  std::uint64_t carried = 0;
  CUpti_CallbackData data{.callbackSite = CUPTI_API_ENTER,
                          .functionParams = parameters,
                          .symbolName = symbol,
                          .context = reinterpret_cast<CUcontext>(&state),
                          .correlationData = &carried,
                          .correlationId = ++state.correlation};
  emit_callback(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  CUresult result = state.sticky != CUDA_SUCCESS ? state.sticky : work();
  data.callbackSite = CUPTI_API_EXIT;
  data.functionReturnValue = &result;
  emit_callback(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  return result;
}

CUresult enqueue(const char* kernel, CUresult outcome) {
  if (state.capturing) return CUDA_SUCCESS;
  if (state.unnoticed == CUDA_SUCCESS) state.unnoticed = outcome;
  emit_kernel_run(kernel, state.correlation);
  return CUDA_SUCCESS;
}

CUresult drain() {
  state.capture_spoiled |= state.capturing;
  for (int i = 0; i < kFailingThreads && state.unnoticed == CUDA_ERROR_ASSERT; ++i) {
    std::fprintf(stderr,
                 "traps.cu:19: asserting: block: [0,0,0], thread: [%d,0,0] Assertion `threadIdx.x < limit` "
                 "failed.\n",
                 63 - i);
  }
  return state.sticky = state.unnoticed;
}

CUfunction handle_of(const char* kernel) { return reinterpret_cast<CUfunction>(const_cast<char*>(kernel)); }

/// Reading it crashes, as reading the name of anything but a kernel's launch may.
const char* const kGarbage = reinterpret_cast<const char*>(1);  // NOLINT(performance-no-int-to-ptr)

}  // namespace

std::vector<std::int64_t>* dry_run = nullptr;

void start() {
  state = {};
  if (const char* path = std::getenv("CUDA_INJECTION64_PATH")) {
    reinterpret_cast<int (*)()>(dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
  }
  Dl_info self{};
  dladdr(&state, &self);
  const std::string cubin =
      read_bytes(std::filesystem::path(self.dli_fname).parent_path() / "../cubins/traps_sm_75.cubin");
  if (cubin.empty()) std::abort();
  CUpti_ModuleResourceData module{.cubinSize = cubin.size(), .pCubin = cubin.data()};
  const CUpti_ResourceData resource{.resourceDescriptor = &module};
  emit_callback(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED, &resource);
}

void launch(const char* kernel, CUresult outcome, CUstream stream) {
  const cuLaunchKernel_params parameters{.f = handle_of(kernel), .hStream = stream};
  call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &parameters, kernel, [&] { return enqueue(kernel, outcome); });
}

void launch_per_thread(const char* kernel) {
  const CUlaunchConfig config{};
  const cuLaunchKernelEx_ptsz_params parameters{.config = &config, .f = handle_of(kernel)};
  call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz, &parameters, kernel,
       [&] { return enqueue(kernel, CUDA_SUCCESS); });
}

void begin_capture(CUstream stream) {
  const cuStreamBeginCapture_v2_params parameters{.hStream = stream};
  call(CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2, &parameters, kGarbage, [] {
    state.capturing = true;
    return CUDA_SUCCESS;
  });
}

CUresult end_capture(CUstream stream) {
  const cuStreamEndCapture_params parameters{.hStream = stream};
  return call(CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture, &parameters, kGarbage, [] {
    state.capturing = false;
    return state.capture_spoiled ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
  });
}

void launch_graph(CUresult outcome) {
  const cuGraphLaunch_params parameters{};
  call(CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, &parameters, kGarbage,
       [&] { return enqueue("node", outcome); });
}

CUresult wait_for_context() {
  return call(CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize, nullptr, kGarbage, drain);
}

CUresult sticky_error() { return state.sticky; }

const std::vector<CUstream>& waits() { return state.waits; }

}  // namespace culprit::testing::driver

CUresult cuStreamSynchronize(CUstream stream) {
  using namespace culprit::testing::driver;
  state.waits.push_back(stream);
  const cuStreamSynchronize_params parameters{.hStream = stream};
  return call(CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize, &parameters, kGarbage, drain);
}

CUresult cuMemAllocManaged(CUdeviceptr* memory, std::size_t bytes, unsigned /*flags*/) {
  *memory = reinterpret_cast<CUdeviceptr>(std::malloc(bytes));
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr memory) {
  std::free(reinterpret_cast<void*>(memory));  // NOLINT(performance-no-int-to-ptr)
  return CUDA_SUCCESS;
}
