// Chooses the algorithm for each pass of a convolution.
#pragma once

#include <functional>
#include <optional>

#include "kernels/cuda/cudnn/descriptors.h"

namespace culprit::kernels::cuda {

struct ConvDescriptors {
  TensorDescriptor in, out;
  Owned<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor> weight{cudnnCreateFilterDescriptor};
  Owned<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor> convolution{
      cudnnCreateConvolutionDescriptor};
};

template <class Algorithm>
struct Choice {
  std::optional<Algorithm> algorithm;
  std::size_t workspace = 0;
  bool over_limit = false;  ///< One would have done but for its workspace.
};

// Each takes the first in the order of cuDNN's heuristics that repeats bit for bit, is a plain sum of
// products, and needs at most `limit` bytes. Nothing is timed, so the choice repeats too. `approves` has the
// last word on a forward algorithm, given its workspace.
Choice<cudnnConvolutionFwdAlgo_t> choose_forward(
    cudnnHandle_t handle, const ConvDescriptors& conv, std::size_t limit,
    const std::function<bool(cudnnConvolutionFwdAlgo_t, std::size_t)>& approves);
Choice<cudnnConvolutionBwdDataAlgo_t> choose_backward_data(cudnnHandle_t handle, const ConvDescriptors& conv,
                                                           std::size_t limit);
Choice<cudnnConvolutionBwdFilterAlgo_t> choose_backward_weights(cudnnHandle_t handle,
                                                                const ConvDescriptors& conv,
                                                                std::size_t limit);

}  // namespace culprit::kernels::cuda
