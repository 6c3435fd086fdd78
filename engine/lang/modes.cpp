// Grad mode, autocast, and the device and backend switches.
#include <functional>

#include "engine/lang/library.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"

namespace culprit::engine {
namespace {

/// A `with` block that changes the modes. The random stream is no mode of this kind, and goes on.
class ModeBlock : public Object {
 public:
  explicit ModeBlock(std::function<void(Modes&)> change, std::optional<Modes> before = {})
      : change_(std::move(change)), before_(before) {}

  std::string type_name() const override { return "context manager"; }

  Value call(Arguments /*arguments*/) override { lacks("decorators", "use a `with` block"); }

  void enter() override {
    outer_.push_back(std::exchange(before_, std::nullopt).value_or(context().modes));
    change_(context().modes);
  }

  void leave() override {
    outer_.back().random = context().modes.random;
    context().modes = outer_.back();
    outer_.pop_back();
  }

 private:
  std::function<void(Modes&)> change_;
  std::optional<Modes> before_;  ///< Set if the change was made before the block began.
  std::vector<Modes> outer_;
};

void set_grad(Modes& modes, bool enabled) {
  modes.grad = enabled;
  modes.grad_set_at = context().site.where;
}

Value grad_block(bool enabled, std::optional<Modes> before = {}) {
  return std::make_shared<ModeBlock>([enabled](Modes& modes) { set_grad(modes, enabled); }, before);
}

/// Unlike the others, it acts at once, so it also works outside a `with`.
Value set_grad_enabled(bool enabled) {
  Value block = grad_block(enabled, context().modes);
  set_grad(context().modes, enabled);
  return block;
}

Value autocast(const std::string& device, std::optional<DType> dtype, bool enabled, const Value& /*cache*/) {
  const DType half = dtype.value_or(device == "cpu" ? DType::BFloat16 : DType::Float16);
  return std::make_shared<ModeBlock>([half, enabled](Modes& modes) {
    modes.autocast = enabled && kernels::is_half(half) ? std::optional(half) : std::nullopt;
  });
}

class Cudnn : public Object {
 public:
  std::string type_name() const override { return "torch.backends.cudnn"; }
  std::vector<std::string> member_names() const override {
    return {"enabled", "benchmark", "deterministic", "flags"};
  }

  std::optional<Value> attribute(Symbol name) override {
    if (name == "enabled") return context().modes.cudnn;
    if (name == "benchmark" || name == "deterministic") return name == "deterministic";
    if (name != "flags") return std::nullopt;
    return std::make_shared<NativeFunction>(Native(
        "flags(enabled=False, benchmark=False, deterministic=False)", [](bool enabled, bool, bool) -> Value {
          return std::make_shared<ModeBlock>([enabled](Modes& modes) { modes.cudnn = enabled; });
        }));
  }

  void set_attribute(Symbol name, const Value& value) override {
    if (name == "enabled") {
      context().modes.cudnn = value.truth();
    } else if (name != "benchmark" && name != "deterministic") {  // These pick algorithms, not results.
      Object::set_attribute(name, value);
    }
  }
};

}  // namespace

void add_modes(Namespace& library) {
  Namespace& torch = library.at("torch");
  torch.add({"no_grad(...)", [] { return grad_block(false); }});
  torch.add({"enable_grad(...)", [] { return grad_block(true); }});
  torch.add(
      {"inference_mode(mode=True)", [](bool mode) { return grad_block(!mode && context().modes.grad); }});
  torch.add({"set_grad_enabled(mode)", set_grad_enabled});
  torch.add({"is_grad_enabled()", [] { return context().modes.grad; }});

  const Native autocast_block("autocast(device_type, dtype=None, enabled=True, cache_enabled=None)",
                              autocast);
  torch.add(autocast_block);
  torch.at("amp").add(autocast_block);
  torch.at("cuda.amp")
      .add({"autocast(enabled=True, dtype=None, cache_enabled=None)",
            [](bool enabled, std::optional<DType> dtype, const Value& cache) {
              return autocast("cuda", dtype, enabled, cache);
            }});
  torch.at("backends").add("cudnn", std::make_shared<Cudnn>());

  // A config means what it means on a GPU, whichever device runs it.
  library.add("device", "cuda");
  torch.add({"device(type, index=None)", [](const Value& type, const Value& /*index*/) { return type; }});
  torch.at("cuda").add({"is_available()", [] { return true; }});
  torch.at("cuda").add({"synchronize()", [] {}});
  torch.at("cuda").add({"empty_cache()", [] {}});
}

}  // namespace culprit::engine
