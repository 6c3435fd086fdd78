#pragma once

#include "engine/autograd/node.h"

namespace culprit::engine {

struct BackwardRequest {
  std::vector<Tensor> roots;
  std::vector<Tensor> seeds;   ///< One for each root, or none. A missing one is 1, for a root of one element.
  std::vector<Tensor> inputs;  ///< If there are any, only the paths to these run.
  bool retain_graph = false;
};

/// `backward()`: adds to the leaves' `.grad`.
void backward(const BackwardRequest& request);

/// `torch.autograd.grad()`: the gradient of each input, undefined where the roots do not depend on it.
std::vector<Tensor> gradients(const BackwardRequest& request);

/// `tensor.retain_grad()`
void retain_grad(const Tensor& tensor);

}  // namespace culprit::engine
