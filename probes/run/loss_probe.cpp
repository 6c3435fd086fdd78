// Looks at what a loss is given: shapes that broadcast, and scores that are already probabilities.
#include <algorithm>

#include "engine/ops/op.h"
#include "engine/ops/shapes.h"
#include "probes/run/probe.h"

namespace culprit::probes {
namespace {

using namespace engine;

class LossProbe : public Probe {
 public:
  explicit LossProbe(Ledger& ledger) : ledger_(ledger) {}

  void on_module(Module& /*module*/, const Value& output) override {
    if (context().module_depth == 1 && output.is_tensor()) model_output_ = output.tensor().impl();
  }

  void on_op(const Op& op, std::span<const Value> arguments, const Value& /*result*/) override {
    static const Symbol elementwise[] = {"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"};
    static const Symbol sub("sub"), softmax("softmax"), sigmoid("sigmoid"), cross_entropy("cross_entropy"),
        log_softmax("log_softmax"), with_logits("binary_cross_entropy_with_logits");
    if (context().op_depth > 1 || arguments.size() < 2 || !arguments[0].is_tensor()) return;
    const Tensor& input = arguments[0].tensor();
    const engine::Site& writer = input.buffer().written_at;
    if ((writer.op == softmax && (op.name == cross_entropy || op.name == log_softmax)) ||
        (writer.op == sigmoid && op.name == with_logits)) {
      if (is_new(writer)) ledger_.add({"double-softmax", ledger_.site(writer), ledger_.here()});
    }
    if (!arguments[1].is_tensor()) return;
    const Tensor& target = arguments[1].tensor();
    if (std::ranges::count(elementwise, op.name) > 0) check_shapes(input, target);
    if (op.name == sub && is_residual(input, target)) check_shapes(input, target);
    if (op.name == sub && is_residual(target, input)) check_shapes(target, input);
  }

 private:
  bool is_new(const engine::Site& cause) { return reported_.insert(cause.where).second; }

  /// A loss written by hand: the model's column of outputs, less a row straight from the data.
  bool is_residual(const Tensor& output, const Tensor& target) const {
    if (target.dim() != 1 || output.shape() != Dims{target.size(0), 1}) return false;
    const Location* source = target.buffer().written_at.where;
    return output.impl() == model_output_.lock() && source != nullptr &&
           source->pointer.starts_with("/data/");
  }

  /// A target that repeats over the predictions, such as a constant, is fine. Predictions that repeat are
  /// not.
  void check_shapes(const Tensor& input, const Tensor& target) {
    const Dims shape = ops::broadcast_shapes(input.shape(), target.shape());
    if (shape.product() <= input.numel() || !is_new(context().site)) return;
    Incident incident{"broadcast-loss", ledger_.here(), ledger_.here()};
    incident.evidence["shapes"] = Json::array({json_dims(input.shape()), json_dims(target.shape())});
    incident.evidence["broadcast_shape"] = json_dims(shape);
    ledger_.add(std::move(incident));
  }

  Ledger& ledger_;
  std::weak_ptr<TensorImpl> model_output_;
  std::set<const Location*> reported_;
};

}  // namespace

std::unique_ptr<Probe> make_loss_probe(Ledger& ledger) { return std::make_unique<LossProbe>(ledger); }

}  // namespace culprit::probes
