// Launches, and the graphs that are captured from them.
#include <deque>

#include "tests/cuda/fakes/driver.h"
#include "tests/cuda/simulator/gpu.h"

using namespace culprit::testing;
using namespace culprit::testing::simulator;

struct CUgraphNode_st {
  std::size_t place;
};
struct CUgraph_st {
  std::vector<Work> works;
  std::deque<CUgraphNode_st> nodes;
  cudaGraphNode_t latest = nullptr;
};
struct CUgraphExec_st {
  std::vector<Work> works;
};

namespace {

std::unique_ptr<CUgraph_st> capture;
int graph_launches = 0;

cudaError_t last_error() { return static_cast<cudaError_t>(driver::sticky_error()); }

Launch launch_of(const void* kernel, void** arguments) {
  return reinterpret_cast<KernelFunction>(const_cast<void*>(kernel))(arguments[0]);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) int simulated_graph_launches() { return graph_launches; }

bool culprit::testing::simulator::is_capturing() { return capture != nullptr; }

void culprit::testing::simulator::enqueue(const Launch& launch) {
  driver::launch(launch.name);
  if (capture) {
    capture->latest = &capture->nodes.emplace_back(CUgraphNode_st{capture->works.size()});
    capture->works.push_back(launch.work);
  } else if (last_error() == cudaSuccess) {
    const OnDevice access;
    launch.work();
  }
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 blocks, dim3 /*threads*/, void** arguments,
                             size_t /*shared*/, cudaStream_t /*stream*/) {
  if (driver::dry_run != nullptr) {
    driver::dry_run->push_back(blocks.x);
  } else {
    enqueue(launch_of(kernel, arguments));
  }
  return last_error();
}

cudaError_t cudaStreamBeginCapture(cudaStream_t /*stream*/, cudaStreamCaptureMode /*mode*/) {
  require(!capture, "captures do not nest");
  capture = std::make_unique<CUgraph_st>();
  driver::begin_capture(nullptr);
  return last_error();
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status,
                                     unsigned long long* /*id*/, cudaGraph_t* /*graph*/,
                                     const cudaGraphNode_t** dependencies,
                                     const cudaGraphEdgeData** /*edges*/, size_t* count) {
  *status = cudaStreamCaptureStatusActive;
  *dependencies = &capture->latest;
  *count = 1;
  return last_error();
}

cudaError_t cudaStreamEndCapture(cudaStream_t /*stream*/, cudaGraph_t* graph) {
  std::unique_ptr<CUgraph_st> captured = std::move(capture);
  const auto result = static_cast<cudaError_t>(driver::end_capture(nullptr));
  *graph = result == cudaSuccess ? captured.release() : nullptr;
  return result;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *executable = new CUgraphExec_st{graph->works};
  return cudaSuccess;
}

cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
                                             const cudaKernelNodeParams* parameters) {
  executable->works.at(node->place) = launch_of(parameters->func, parameters->kernelParams).work;
  return last_error();
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t /*stream*/) {
  driver::launch_graph(CUDA_SUCCESS);
  ++graph_launches;
  if (last_error() != cudaSuccess) return last_error();
  const OnDevice access;
  for (const Work& work : executable->works) work();
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}
