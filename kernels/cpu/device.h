#pragma once

#include "kernels/backend.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/thread_scratch.h"
#include "kernels/cpu/vector.h"

namespace culprit::kernels::cpu {

class ConvPlans;

/// The type that a body computes in: its first template argument.
template <class Body>
struct Arithmetic {
  using Type = void;
};
template <template <class...> class Body, class T, class... Rest>
struct Arithmetic<Body<T, Rest...>> {
  using Type = T;
};

/// Runs portable bodies on threads and vector lanes, and holds what kernels leave behind.
class Device {
 public:
  Device(Backend& backend, ConvPlans& conv_plans) : backend_(backend), conv_plans_(conv_plans) {}

  Backend& backend() { return backend_; }
  ConvPlans& conv_plans() { return conv_plans_; }
  ThreadScratch& thread_scratch() { return thread_scratch_; }
  int* non_finite_flag() { return &non_finite_; }
  std::optional<RangeViolation>& range_violation() { return violation_; }

  template <class Body>
  void for_each(Index count, Index cost, const Body& body) {
    parallel_for(count, 4 * cost, [&](Index first, Index last) {  // Four times, for want of vectors.
      const Body own = body;                                      // Which no store can alias.
      for (Index i = first; i < last; ++i) own(i);
    });
  }

  template <class Body>
  void for_each_row(Index rows, Index width, const Body& body) {
    parallel_for(rows, width, [&](Index first, Index last) { run_rows(body, first, last); });
  }

  /// On the calling thread.
  template <class Body>
  static void run_rows(const Body& body, Index first, Index last) {
    vectorized_for<typename Arithmetic<Body>::Type>([body, first, last](auto) {
      Lanes lanes;
      for (Index row = first; row < last; ++row) body(row, lanes);
    });
  }

 private:
  Backend& backend_;
  ConvPlans& conv_plans_;
  ThreadScratch thread_scratch_;
  int non_finite_ = 0;
  std::optional<RangeViolation> violation_;
};

// The table on a CPU. Most of it only names a portable kernel, in several files so that they build side by
// side.
void run(Device& device, const Copy& kernel);
void run(Device& device, const Fill& kernel);
void run(Device& device, const Arange& kernel);
void run(Device& device, const Map& kernel);
void run(Device& device, const ScanNonFinite& kernel);
void run(Device& device, const CheckRange& kernel);
void run(Device& device, const Reduce& kernel);
void run(Device& device, const ArgReduce& kernel);
void run(Device& device, const Cumulate& kernel);
void run(Device& device, const Sort& kernel);
void run(Device& device, const Random& kernel);
void run(Device& device, const Dropout& kernel);
void run(Device& device, const Gather& kernel);
void run(Device& device, const Scatter& kernel);
void run(Device& device, const SumRows& kernel);
void run(Device& device, const Nonzero& kernel);
void run(Device& device, const SearchSorted& kernel);
void run(Device& device, const MatMul& kernel);
void run(Device& device, const Conv& kernel);
void run(Device& device, const ConvBackwardData& kernel);
void run(Device& device, const ConvBackwardWeights& kernel);
void run(Device& device, const MaxPool& kernel);
void run(Device& device, const MaxPoolBackward& kernel);
void run(Device& device, const AvgPool& kernel);
void run(Device& device, const Resample& kernel);
void run(Device& device, const GridSample& kernel);
void run(Device& device, const GridSampleBackward& kernel);
void run(Device& device, const Softmax& kernel);
void run(Device& device, const SoftmaxBackward& kernel);
void run(Device& device, const CrossEntropy& kernel);
void run(Device& device, const CrossEntropyBackward& kernel);
void run(Device& device, const CtcLoss& kernel);
void run(Device& device, const CtcLossBackward& kernel);
void run(Device& device, const BatchNorm& kernel);
void run(Device& device, const BatchNormBackward& kernel);
void run(Device& device, const LayerNorm& kernel);
void run(Device& device, const LayerNormBackward& kernel);
void run(Device& device, const GroupNorm& kernel);
void run(Device& device, const GroupNormBackward& kernel);
void run(Device& device, const Rnn& kernel);
void run(Device& device, const RnnBackward& kernel);
void run(Device& device, const SgdUpdate& kernel);
void run(Device& device, const AdamUpdate& kernel);
void run(Device& device, const RmspropUpdate& kernel);
void run(Device& device, const AdadeltaUpdate& kernel);
void run(Device& device, const AdagradUpdate& kernel);

}  // namespace culprit::kernels::cpu
