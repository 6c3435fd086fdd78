#pragma once

#include <map>

#include "kernels/cuda/cudnn/descriptors.h"
#include "kernels/cuda/queue.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::cuda {

struct ConvPlan;
struct RnnPlan;

/// Why cuDNN has not done some work, whose outputs are then still to be written. Empty if it has.
using Refusal = std::string_view;

inline constexpr Refusal kDeclined = "cuDNN declines this shape";
inline constexpr Refusal kUncountable = "an array is empty, or too large for cuDNN";

/// The kernels that cuDNN serves. Each `run` returns false, and notes a Fallback, for a case that cuDNN lacks
/// or would answer differently from the CPU; our own kernel then takes it. A broken cuDNN throws.
///
/// Max pooling is not among them: cuDNN gives no indices, from which our backward works. Nor is batch norm of
/// channels-last images, for which the kernels of cuDNN that cannot overflow are many times slower than ours.
class Cudnn {
 public:
  explicit Cudnn(const Queue& queue);

  bool run(const Conv& kernel) { return served("convolution", kernel.in, in_any_format(kernel)); }
  bool run(const ConvBackwardData& kernel) {
    return served("a convolution's input gradient", kernel.grad_in, in_any_format(kernel));
  }
  bool run(const ConvBackwardWeights& kernel) {
    return served("a convolution's weight gradient", kernel.in, in_any_format(kernel));
  }
  bool run(const AvgPool& kernel) { return served("average pooling", kernel.in, attempt(kernel)); }
  bool run(const BatchNorm& kernel) {
    return is_channels_first(kernel.in) && served("batch norm", kernel.in, attempt(kernel));
  }
  bool run(const BatchNormBackward& kernel) {
    return is_channels_first(kernel.in) && served("batch norm", kernel.in, attempt(kernel));
  }
  bool run(const Rnn& kernel) { return served("a recurrent layer", kernel.layer.in, attempt(kernel)); }
  bool run(const RnnBackward& kernel) {
    return served("a recurrent layer", kernel.layer.in, attempt(kernel));
  }

  std::vector<Fallback> take_fallbacks() { return std::exchange(fallbacks_, {}); }

  /// 0 if cuDNN would not run such a layer.
  std::size_t reserve_bytes(const RnnLayer& layer);

 private:
  /// Plans by everything that they depend on. A null plan says that cuDNN lacks the case.
  template <class Plan>
  class Plans {
   public:
    using Key = std::vector<std::int64_t>;

    template <class Make>
    std::shared_ptr<Plan> find(const Key& key, Make make) {
      if (const auto known = plans_.find(key); known != plans_.end()) return known->second;
      // Shapes that keep changing, such as the length of a batch of sentences, must not fill the memory.
      if (plans_.size() == kMostPlans) plans_.clear();
      return plans_.emplace(key, make()).first->second;
    }

   private:
    static constexpr std::size_t kMostPlans = 4096;
    std::map<Key, std::shared_ptr<Plan>> plans_;
  };

  static bool is_channels_first(const Array& image);
  /// One for all calls, since an address that stays lets their graphs stay too. Good until the next.
  void* workspace(std::size_t bytes);
  bool served(std::string_view work, const Array& in, Refusal refusal);

  Refusal attempt(const AvgPool& kernel);
  Refusal attempt(const BatchNorm& kernel);
  Refusal attempt(const BatchNormBackward& kernel);
  Refusal attempt(const Rnn& kernel);
  Refusal attempt(const RnnBackward& kernel);

  /// Channels-last is how the engine keeps images, but cuDNN covers more cases channels-first.
  Refusal in_any_format(const auto& kernel) {
    if (attempt(kernel, CUDNN_TENSOR_NHWC).empty()) return {};
    const Refusal refusal = attempt(kernel, CUDNN_TENSOR_NCHW);
    if (refusal == kDeclined) require_convolutions();
    return refusal;
  }
  Refusal attempt(const Conv& kernel, cudnnTensorFormat_t format);
  Refusal attempt(const ConvBackwardData& kernel, cudnnTensorFormat_t format);
  Refusal attempt(const ConvBackwardWeights& kernel, cudnnTensorFormat_t format);
  /// Throws GpuUnavailable if cuDNN declines even the commonest convolution.
  void require_convolutions();

  /// Whether this forward algorithm turns -inf into -inf, by trying it.
  bool keeps_infinities(const std::shared_ptr<ConvPlan>& plan, cudnnConvolutionFwdAlgo_t algorithm,
                        std::size_t bytes);
  bool convolve(const std::shared_ptr<ConvPlan>& plan, cudnnConvolutionFwdAlgo_t algorithm, const Array& out,
                const Array& in, const Array& weight, std::size_t bytes);

  std::shared_ptr<ConvPlan> plan_for(const Array& in, const Array& out, const Array& weight,
                                     const ConvGeometry& geometry, cudnnTensorFormat_t format);
  std::shared_ptr<RnnPlan> plan_for(const RnnLayer& layer);

  const Queue& queue_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_{cudnnCreate};
  DropoutDescriptor no_dropout_{cudnnCreateDropoutDescriptor};
  std::optional<portable::Staging> workspace_owner_;
  Array workspace_;
  Plans<ConvPlan> convolutions_;
  Plans<RnnPlan> rnns_;
  std::vector<Fallback> fallbacks_;
};

}  // namespace culprit::kernels::cuda
