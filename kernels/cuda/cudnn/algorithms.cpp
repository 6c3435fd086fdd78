#include "kernels/cuda/cudnn/algorithms.h"

namespace culprit::kernels::cuda {
namespace {

// An FFT or Winograd's method would spread one NaN over outputs that do not depend on it. The other
// backward algorithms that are sums of products add with atomics.
bool is_plain(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_GEMM;
}
bool is_plain(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
}
bool is_plain(cudnnConvolutionBwdFilterAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;
}

constexpr auto kAny = [](auto /*algorithm*/, std::size_t /*workspace*/) { return true; };

/// The three functions are those of one pass, and `descriptors` are in the order that they take.
template <class Candidate>
auto choose(auto count_algorithms, auto rank_algorithms, auto size_workspace, cudnnHandle_t handle,
            std::size_t limit, const auto& approves, const auto&... descriptors) {
  Choice<decltype(Candidate::algo)> choice;
  int count = 0;
  check(count_algorithms(handle, &count));
  std::vector<Candidate> candidates(count);
  if (!supported(rank_algorithms(handle, descriptors..., count, &count, candidates.data()))) return choice;
  candidates.resize(count);

  // One algorithm may lack its library, or code for this GPU, while the next works.
  cudnnStatus_t breakage = CUDNN_STATUS_SUCCESS;
  for (const Candidate& candidate : candidates) {
    if (!is_plain(candidate.algo)) continue;
    if (means_broken_cudnn(candidate.status)) breakage = candidate.status;
    if (candidate.status != CUDNN_STATUS_SUCCESS || candidate.determinism != CUDNN_DETERMINISTIC) continue;
    // The candidate's own figure may be for another math type than the descriptor's, which stays.
    if (!supported(size_workspace(handle, descriptors..., candidate.algo, &choice.workspace))) continue;
    if (choice.workspace > limit) {
      choice.over_limit = true;
    } else if (approves(candidate.algo, choice.workspace)) {
      choice.algorithm = candidate.algo;
      return choice;
    }
  }
  if (!choice.over_limit) check(breakage);
  return choice;
}

}  // namespace

Choice<cudnnConvolutionFwdAlgo_t> choose_forward(
    cudnnHandle_t handle, const ConvDescriptors& conv, std::size_t limit,
    const std::function<bool(cudnnConvolutionFwdAlgo_t, std::size_t)>& approves) {
  return choose<cudnnConvolutionFwdAlgoPerf_t>(cudnnGetConvolutionForwardAlgorithmMaxCount,
                                               cudnnGetConvolutionForwardAlgorithm_v7,
                                               cudnnGetConvolutionForwardWorkspaceSize, handle, limit,
                                               approves, conv.in, conv.weight, conv.convolution, conv.out);
}

Choice<cudnnConvolutionBwdDataAlgo_t> choose_backward_data(cudnnHandle_t handle, const ConvDescriptors& conv,
                                                           std::size_t limit) {
  return choose<cudnnConvolutionBwdDataAlgoPerf_t>(
      cudnnGetConvolutionBackwardDataAlgorithmMaxCount, cudnnGetConvolutionBackwardDataAlgorithm_v7,
      cudnnGetConvolutionBackwardDataWorkspaceSize, handle, limit, kAny, conv.weight, conv.out,
      conv.convolution, conv.in);
}

Choice<cudnnConvolutionBwdFilterAlgo_t> choose_backward_weights(cudnnHandle_t handle,
                                                                const ConvDescriptors& conv,
                                                                std::size_t limit) {
  return choose<cudnnConvolutionBwdFilterAlgoPerf_t>(
      cudnnGetConvolutionBackwardFilterAlgorithmMaxCount, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
      cudnnGetConvolutionBackwardFilterWorkspaceSize, handle, limit, kAny, conv.in, conv.out,
      conv.convolution, conv.weight);
}

}  // namespace culprit::kernels::cuda
