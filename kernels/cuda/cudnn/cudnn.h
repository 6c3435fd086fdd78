#pragma once

#include <map>

#include "kernels/cuda/cudnn/descriptors.h"
#include "kernels/cuda/queue.h"

namespace culprit::kernels::cuda {

struct ConvPlan;
struct RnnPlan;

/// The kernels that cuDNN serves. Each `run` returns false, with its outputs still to be written, for a
/// case that cuDNN lacks or would answer differently from the CPU; our own kernel then takes it.
///
/// Max pooling is always such a case: cuDNN gives no indices, from which our backward works.
class Cudnn {
 public:
  explicit Cudnn(const Queue& queue);

  bool run(const Conv& kernel) { return convolve_in_any_format(kernel); }
  bool run(const ConvBackwardData& kernel) { return convolve_in_any_format(kernel); }
  bool run(const ConvBackwardWeights& kernel) { return convolve_in_any_format(kernel); }
  bool run(const AvgPool& kernel);
  bool run(const BatchNorm& kernel);
  bool run(const BatchNormBackward& kernel);
  bool run(const Rnn& kernel);
  bool run(const RnnBackward& kernel);

  /// 0 if cuDNN would not run such a layer.
  std::size_t reserve_bytes(const RnnLayer& layer);

 private:
  /// Plans by everything that they depend on. A null plan says that cuDNN lacks the case.
  template <class Plan>
  class Plans {
   public:
    using Key = std::vector<std::int64_t>;

    template <class Make>
    Plan* find(const Key& key, Make make) {
      if (const auto known = plans_.find(key); known != plans_.end()) return known->second.get();
      // Shapes that keep changing, such as the length of a batch of sentences, must not fill the memory.
      if (plans_.size() == kMostPlans) plans_.clear();
      return plans_.emplace(key, make()).first->second.get();
    }

   private:
    static constexpr std::size_t kMostPlans = 4096;
    std::map<Key, std::shared_ptr<Plan>> plans_;
  };

  /// Channels-last is how the engine keeps images, but cuDNN covers more cases channels-first.
  bool convolve_in_any_format(const auto& kernel) {
    return convolve(kernel, CUDNN_TENSOR_NHWC) || convolve(kernel, CUDNN_TENSOR_NCHW);
  }
  bool convolve(const Conv& kernel, cudnnTensorFormat_t format);
  bool convolve(const ConvBackwardData& kernel, cudnnTensorFormat_t format);
  bool convolve(const ConvBackwardWeights& kernel, cudnnTensorFormat_t format);

  ConvPlan* plan_for(const Array& in, const Array& out, const Array& weight, const ConvGeometry& geometry,
                     cudnnTensorFormat_t format);
  RnnPlan* plan_for(const RnnLayer& layer);

  const Queue& queue_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_{cudnnCreate};
  DropoutDescriptor no_dropout_{cudnnCreateDropoutDescriptor};
  Plans<ConvPlan> convolutions_;
  Plans<RnnPlan> rnns_;
};

}  // namespace culprit::kernels::cuda
