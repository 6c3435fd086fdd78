#pragma once

#include <memory>
#include <string>

#include "kernels/backend.h"

namespace culprit::kernels::cpu {

std::string onednn_version();

enum class ConvPass : std::uint8_t { Forward, BackwardData, BackwardWeights };

/// The arrays of a convolution under their forward names; the pass says which hold gradients. All are
/// Float32, and the images are dense and channels-last. Only the forward has a bias.
struct ConvArrays {
  Array in, out, weight, bias;
};

/// Runs convolutions on oneDNN, and keeps the code that it generates for each shape.
class ConvPlans {
 public:
  ConvPlans();
  ~ConvPlans();

  void run(Backend& backend, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry);

 private:
  struct Cache;
  std::unique_ptr<Cache> cache_;
};

}  // namespace culprit::kernels::cpu
