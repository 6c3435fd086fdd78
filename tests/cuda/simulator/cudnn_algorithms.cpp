// Which convolutions cuDNN takes, and by which algorithms. FAKE_CUDNN_FAULT may be:
//
//   a number   the status of the heuristics
//   engines    every algorithm lacks its library
//   declines   every algorithm declines every shape
//   greedy     the weights' gradient wants a huge workspace
//   cuda12     it was built for CUDA 12
#include <span>

#include "kernels/layout.h"
#include "tests/cuda/simulator/cudnn.h"

using namespace culprit::kernels;
using namespace culprit::testing::simulator;

namespace {

constexpr std::size_t kHugeWorkspace = std::size_t{1} << 29;
constexpr int kMostAlgorithms = 8;

std::string_view planted_fault() {
  const char* fault = std::getenv("FAKE_CUDNN_FAULT");
  return fault != nullptr ? fault : "";
}

/// With three spatial axes it declines channels-last memory and float64, to test the module's ways round.
cudnnStatus_t support_for(cudnnTensorDescriptor_t in, cudnnFilterDescriptor_t filter,
                          cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t out) {
  const Array image = array_of(in, nullptr);
  int shape[kMaxRank];
  succeed(cudnnGetConvolutionNdForwardOutputDim(convolution, in, filter, image.rank(), shape));
  require_shape(out, shape);
  if (planted_fault() == "engines") return CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
  if (planted_fault() == "declines") return CUDNN_STATUS_NOT_SUPPORTED;
  const bool declined = image.rank() == 5 && (image.dtype == DType::Float64 || !is_contiguous(image));
  return declined ? CUDNN_STATUS_NOT_SUPPORTED_LAYOUT : CUDNN_STATUS_SUCCESS;
}

template <class Candidate>
Candidate candidate(decltype(Candidate::algo) algorithm, cudnnDeterminism_t determinism) {
  return {.algo = algorithm, .determinism = determinism};
}

template <class Candidate>
cudnnStatus_t rank(std::initializer_list<Candidate> ranking, cudnnStatus_t support, int room, int* count,
                   Candidate* results) {
  if (const int status = std::atoi(planted_fault().data())) return static_cast<cudnnStatus_t>(status);
  *count = std::min(room, static_cast<int>(ranking.size()));
  std::copy_n(ranking.begin(), *count, results);
  for (Candidate& result : std::span(results, *count)) result.status = support;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t count_algorithms(int* count) {
  *count = kMostAlgorithms;
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

size_t cudnnGetCudartVersion() { return planted_fault() == "cuda12" ? 12090 : CUDART_VERSION; }

cudnnStatus_t cudnnGetConvolutionForwardAlgorithmMaxCount(cudnnHandle_t, int* count) {
  return count_algorithms(count);
}
cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithmMaxCount(cudnnHandle_t, int* count) {
  return count_algorithms(count);
}
cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithmMaxCount(cudnnHandle_t, int* count) {
  return count_algorithms(count);
}

// Each ranking has the algorithms that do not suit culprit first.

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t x,
                                                     cudnnFilterDescriptor_t w,
                                                     cudnnConvolutionDescriptor_t convolution,
                                                     cudnnTensorDescriptor_t y, int room, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* results) {
  const auto offer = candidate<cudnnConvolutionFwdAlgoPerf_t>;
  const bool is_half = array_of(x, nullptr).dtype == DType::Float16;
  return rank({offer(CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD, CUDNN_DETERMINISTIC),
               offer(CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
                     is_half ? CUDNN_DETERMINISTIC : CUDNN_NON_DETERMINISTIC),
               offer(CUDNN_CONVOLUTION_FWD_ALGO_GEMM, CUDNN_DETERMINISTIC),
               offer(CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, CUDNN_DETERMINISTIC)},
              support_for(x, w, convolution, y), room, count, results);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(cudnnHandle_t, cudnnFilterDescriptor_t w,
                                                          cudnnTensorDescriptor_t dy,
                                                          cudnnConvolutionDescriptor_t convolution,
                                                          cudnnTensorDescriptor_t dx, int room, int* count,
                                                          cudnnConvolutionBwdDataAlgoPerf_t* results) {
  const auto offer = candidate<cudnnConvolutionBwdDataAlgoPerf_t>;
  return rank({offer(CUDNN_CONVOLUTION_BWD_DATA_ALGO_0, CUDNN_NON_DETERMINISTIC),
               offer(CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT, CUDNN_DETERMINISTIC),
               offer(CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, CUDNN_DETERMINISTIC)},
              support_for(dx, w, convolution, dy), room, count, results);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t x,
                                                            cudnnTensorDescriptor_t dy,
                                                            cudnnConvolutionDescriptor_t convolution,
                                                            cudnnFilterDescriptor_t dw, int room, int* count,
                                                            cudnnConvolutionBwdFilterAlgoPerf_t* results) {
  const auto offer = candidate<cudnnConvolutionBwdFilterAlgoPerf_t>;
  return rank({offer(CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3, CUDNN_NON_DETERMINISTIC),
               offer(CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED, CUDNN_DETERMINISTIC),
               offer(CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, CUDNN_DETERMINISTIC)},
              support_for(x, dw, convolution, dy), room, count, results);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, cudnnTensorDescriptor_t x,
                                                      cudnnFilterDescriptor_t w,
                                                      cudnnConvolutionDescriptor_t convolution,
                                                      cudnnTensorDescriptor_t y,
                                                      cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  *bytes = algorithm == CUDNN_CONVOLUTION_FWD_ALGO_GEMM ? kHugeWorkspace : kWorkspace;
  return support_for(x, w, convolution, y);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t, cudnnFilterDescriptor_t w,
                                                           cudnnTensorDescriptor_t dy,
                                                           cudnnConvolutionDescriptor_t convolution,
                                                           cudnnTensorDescriptor_t dx,
                                                           cudnnConvolutionBwdDataAlgo_t, size_t* bytes) {
  *bytes = kWorkspace;
  return support_for(dx, w, convolution, dy);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnnHandle_t, cudnnTensorDescriptor_t x,
                                                             cudnnTensorDescriptor_t dy,
                                                             cudnnConvolutionDescriptor_t convolution,
                                                             cudnnFilterDescriptor_t dw,
                                                             cudnnConvolutionBwdFilterAlgo_t, size_t* bytes) {
  *bytes = planted_fault() == "greedy" ? kHugeWorkspace : kWorkspace;
  return support_for(x, dw, convolution, dy);
}
