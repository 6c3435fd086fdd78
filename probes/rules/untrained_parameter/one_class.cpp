// All of a loss goes through a softmax over one score. That is always 1, so every gradient is 0.
#include "probes/rules/untrained_parameter/evidence.h"

namespace culprit::probes::untrained_parameter {
namespace {

/// One such pass may be a trial on a single sample.
constexpr int kPassesToBeSure = 3;

bool has_one_score(const OpCall& call) {
  if (call.operands.empty() || !call.operands[0].needs_gradient) return false;
  const std::span<const std::int64_t> shape = call.operands[0].shape;
  if (call.op->has(kClassLoss)) return call.op->has(kTakesScores) && shape.size() > 1 && shape[1] == 1;
  if (call.axes.size() != 1 || shape.empty()) return false;
  return shape[call.axes[0] < 0 ? call.axes[0] + shape.size() : call.axes[0]] == 1;
}

class OneClass : public Detector {
 public:
  using Detector::Detector;
  static constexpr Traits kOps = kSoftmax | kLogSoftmax | kClassLoss;

  void on(const ParametersAssigned& event) {
    if (!begins_training(event)) return;
    passes_ = 0;
    hear_ops(kOps);
  }

  void on(const OpCall& call) {
    if (call.site.pass == Pass::Forward && has_one_score(call)) scores_ = call.operands[0].write();
  }

  void on(const Backward& backward) {
    if (passes_ == kPassesToBeSure) return;
    const Write* softmax = backward.roots.size() == 1 ? on_only_path(backward.roots[0].write()) : nullptr;
    passes_ = softmax != nullptr ? passes_ + 1 : kPassesToBeSure;
    if (passes_ < kPassesToBeSure) return;
    hear_ops(0);
    if (softmax != nullptr && first_time(softmax->site))
      report({softmax->site, backward.site}, Evidence{Reason::OneClass});
  }

 private:
  /// Null unless the graph runs from the loss to the softmax without a fork.
  const Write* on_only_path(WriteId loss) const {
    const Write* write = scores_ != kNoWrite ? history.at(loss) : nullptr;
    while (write != nullptr && std::has_single_bit(write->graph_sources)) {
      const Write* source = history.source_of(*write, std::countr_zero(write->graph_sources));
      if (source != nullptr && source->id == scores_) return write->has(kOps) ? write : nullptr;
      write = source;
    }
    return nullptr;
  }

  WriteId scores_ = kNoWrite;  ///< That the latest such softmax was given.
  int passes_ = 0;
};

}  // namespace

constinit const DetectorType kOneClass = kDetector<OneClass>;

}  // namespace culprit::probes::untrained_parameter
