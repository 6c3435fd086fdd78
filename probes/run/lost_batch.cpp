#include "probes/run/lost_batch.h"

#include "engine/ops/op.h"

namespace culprit::probes {
namespace {

using namespace engine;

class BatchAxisWatcher : public Probe {
 public:
  BatchAxisWatcher(std::int64_t batch, const std::vector<Tensor>& refused)
      : batch_(batch), refused_(refused) {}

  void on_op(const Op& op, std::span<const Value> arguments, const Value& result) override {
    if (context().op_depth > 1 || !result.is_tensor() || arguments.empty() || !arguments[0].is_tensor())
      return;
    const Tensor &input = arguments[0].tensor(), &output = result.tensor();
    if (!has_batch(input) || has_batch(output) || refused_.empty()) return;
    // A bare squeeze() is right for every batch but one of a single sample.
    const bool squeezed = op.name == "squeeze" && refused_.front().shape() == output.shape();
    // Folding the batch into other axes is common and right. It is wrong if a label for each sample follows.
    const bool folded = (op.name == "view" || op.name == "reshape") && refused_.size() > 1 &&
                        output.dim() > 0 && refused_[0].dim() > 0 && refused_[0].size(0) == output.size(0) &&
                        has_batch(refused_[1]) && refused_[1].numel() != output.size(0);
    if (squeezed || folded) found = context().site;
  }

  std::optional<engine::Site> found;

 private:
  bool has_batch(const Tensor& tensor) const { return tensor.dim() > 0 && tensor.size(0) == batch_; }

  std::int64_t batch_;
  const std::vector<Tensor>& refused_;
};

}  // namespace

std::optional<engine::Site> find_lost_batch(Replayer& replayer, const OpError& error) {
  Run& run = replayer.run;
  if (run.cursor().stage != Run::Stage::Step) return std::nullopt;
  BatchAxisWatcher watcher(std::ssize(run.rows_at(error.site.when)), error.operands);
  replayer.rewind_to(error.site.when.tick);
  replayer.run_tick(&watcher);
  return watcher.found;
}

}  // namespace culprit::probes
