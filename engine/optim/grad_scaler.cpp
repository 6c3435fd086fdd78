#include <cmath>

#include "engine/autograd/in_place.h"
#include "engine/ops/concat.h"
#include "engine/ops/map.h"
#include "engine/ops/nn/literals.h"
#include "engine/ops/reductions.h"
#include "engine/optim/optimizer_base.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/observer.h"
#include "engine/values/nesting.h"
#include "engine/values/snapshot.h"

namespace culprit::engine {
namespace {

using ops::ReduceOp;

Tensor largest_magnitude(const Tensor& values) {
  return ops::Fold(values.shape(), {}, false).reduce(ReduceOp::MaxAbs, values, DType::Float64);
}

class GradScaler : public Object {
 public:
  GradScaler(double scale, double growth, double backoff, std::int64_t interval, bool enabled)
      : growth_(growth),
        backoff_(backoff),
        interval_(interval),
        enabled_(enabled),
        scale_(enabled ? scale : 1) {
    if (enabled && growth <= 1) refuse("The growth factor must be > 1.0.");
    if (enabled && backoff >= 1) refuse("The backoff factor must be < 1.0.");
  }

  std::string type_name() const override { return "GradScaler"; }
  const Native* method(Symbol name) const override { return methods().find(name); }
  std::vector<std::string> member_names() const override { return methods().names(); }

  void keep(Snapshot& snapshot) override {
    snapshot.keep(scale_);
    snapshot.keep(good_steps_);
    snapshot.keep(has_scaled_);
    snapshot.keep(checks_);
  }

 private:
  /// An optimizer whose gradients were unscaled since the last update().
  struct Check {
    const Optimizer* optimizer;
    bool has_gradients, overflowed, stepped = false;
  };

  static const Methods& methods() {
    static const Methods methods{
        {"scale(self, outputs)", [](GradScaler& self, const Value& outputs) { return self.scale(outputs); }},
        {"unscale_(self, optimizer)",
         [](GradScaler& self, DescentOptimizer& optimizer) { self.unscale(optimizer); }},
        {"step(self, optimizer)",
         [](GradScaler& self, DescentOptimizer& optimizer) { self.step(optimizer); }},
        {"update(self, new_scale=None)",
         [](GradScaler& self, std::optional<double> scale) { self.update(scale); }},
        {"get_scale(self)", [](GradScaler& self) { return static_cast<double>(self.scale_); }},
        {"state_dict(self)", [](GradScaler& self) { return self.state_dict(); }},
        {"load_state_dict(self, state_dict)",
         [](GradScaler& self, Dict& saved) { self.load_state_dict(saved); }},
        {"is_enabled(self)", [](GradScaler& self) { return self.enabled_; }},
    };
    return methods;
  }

  Value state_dict() const {
    if (!enabled_) return make_dict({});
    return make_dict({{"scale", scale_},
                      {"growth_factor", growth_},
                      {"backoff_factor", backoff_},
                      {"growth_interval", interval_},
                      {"_growth_tracker", good_steps_}});
  }

  void load_state_dict(Dict& saved) {
    if (!enabled_) return;
    scale_ = saved.item("scale").number();
    growth_ = saved.item("growth_factor").number();
    backoff_ = saved.item("backoff_factor").number();
    interval_ = saved.item("growth_interval").integer();
    good_steps_ = saved.item("_growth_tracker").integer();
  }

  Check* check_of(const Optimizer& optimizer) {
    const auto found = std::ranges::find(checks_, &optimizer, &Check::optimizer);
    return found == checks_.end() ? nullptr : &*found;
  }

  Value scale(const Value& outputs) {
    if (!enabled_) return outputs;
    if (!outputs.is_tensor()) {
      const NestingGuard guard;
      std::vector<Value> scaled = from_value<Sequence>(outputs).items;
      for (Value& output : scaled) output = scale(output);
      return make_list(std::move(scaled));
    }
    has_scaled_ = true;
    Value scaled = "mul"_op(outputs, Tensor::full({}, scale_, DType::Float32));
    context().notify(&Observer::on_loss_scaled, outputs.tensor(), scaled.tensor());
    return scaled;
  }

  void unscale(const Optimizer& optimizer) {
    if (!enabled_) return;
    if (!has_scaled_) refuse("Attempted to unscale gradients, but scaler.scale(loss) was never called.");
    if (const Check* check = check_of(optimizer)) {
      if (check->stepped) refuse("unscale_() is being called after step().");
      refuse("unscale_() has already been called on this optimizer since the last update().");
    }
    const Scoped named(context().site.op, "GradScaler.unscale_"_name);
    context().notify(&Observer::on_unscale, scale_);
    std::vector<Tensor> peaks;
    for (const Tensor& parameter : optimizer.parameters()) {
      const Tensor& gradient = parameter->grad;
      if (!gradient) continue;
      if (gradient.dtype() == DType::Float16) refuse("Attempting to unscale FP16 gradients.");
      peaks.push_back(largest_magnitude(gradient));
      ops::map_into(gradient, ops::MapOp::Mul, {gradient, 1.0 / scale_});
      note_write(gradient);
    }
    const bool overflowed = !peaks.empty() && !context().shapes_only &&
                            !std::isfinite(largest_magnitude(ops::stack(peaks)).item());
    checks_.push_back({&optimizer, !peaks.empty(), overflowed});
  }

  void step(DescentOptimizer& optimizer) {
    if (!enabled_) return optimizer.step();
    if (check_of(optimizer) == nullptr) unscale(optimizer);
    Check& check = *check_of(optimizer);
    if (std::exchange(check.stepped, true)) refuse("step() has already been called since the last update().");
    if (!check.has_gradients) refuse("No inf checks were recorded for this optimizer.");
    if (check.overflowed) return context().notify(&Observer::on_step_skipped, optimizer, scale_);
    optimizer.step();
  }

  void update(std::optional<double> new_scale) {
    if (!enabled_) return;
    if (!new_scale && checks_.empty()) refuse("No inf checks were recorded prior to update.");
    if (new_scale) {
      scale_ = *new_scale;
    } else if (std::ranges::any_of(checks_, &Check::overflowed)) {
      scale_ *= backoff_;
      good_steps_ = 0;
    } else if (++good_steps_ == interval_) {
      if (std::isfinite(scale_ * growth_)) scale_ *= growth_;
      good_steps_ = 0;
    }
    checks_.clear();
  }

  float growth_, backoff_;
  std::int64_t interval_;
  bool enabled_;

  float scale_;
  std::int64_t good_steps_ = 0;
  bool has_scaled_ = false;
  std::vector<Check> checks_;
};

Value make_scaler(double scale, double growth, double backoff, std::int64_t interval, bool enabled) {
  return std::make_shared<GradScaler>(scale, growth, backoff, interval, enabled);
}

}  // namespace

void add_grad_scaler(Namespace& torch) {
  const Native on_any_device(
      "GradScaler(device='cuda', init_scale=65536.0, growth_factor=2.0, backoff_factor=0.5, "
      "growth_interval=2000, enabled=True)",
      [](const Value& /*device*/, double scale, double growth, double backoff, std::int64_t interval,
         bool enabled) { return make_scaler(scale, growth, backoff, interval, enabled); });
  torch.add(on_any_device);
  torch.at("amp").add(on_any_device);
  torch.at("cuda.amp")
      .add({"GradScaler(init_scale=65536.0, growth_factor=2.0, backoff_factor=0.5, growth_interval=2000, "
            "enabled=True)",
            make_scaler});
}

}  // namespace culprit::engine
