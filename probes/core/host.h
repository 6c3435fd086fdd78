// What runs the model: the engine, PyTorch, or a test's fake. A host sends events to its Debugger, answers
// the rules' questions, and takes their verdicts. It judges nothing.
#pragma once

#include "probes/core/events.h"

namespace culprit::probes {

struct Incident;

/// A rule's finding, which the host turns into an incident when that suits it.
struct Verdict {
  enum class Standing : std::uint8_t {
    Certain,
    Tolerated,     ///< It stands, but the run goes on, so a host that would have to replay may wait.
    Suspected,     ///< The rest of the step may revise it. It stands if the run ends first.
    RemoteOrigin,  ///< The value left for another process, which will judge it.
  };

  Standing standing = Standing::Certain;
  std::string key;  ///< If it has one, it replaces an earlier verdict with the same.
  std::function<Incident()> incident;
};

struct ParameterState {
  Handle storage = nullptr;
  WriteId value = kNoWrite;
  std::optional<WriteId> gradient;  ///< Unset if `.grad` is None.
  bool needs_gradient = true;
  std::uint8_t element_size = 4;
};

/// The first few elements of a parameter.
struct ParameterSample {
  static constexpr std::int64_t kElements = 64;

  std::string dtype;
  std::vector<double> values, gradient;  ///< Empty if there are none to be had.
};

/// Euclidean norms, summed in double precision so that the least change shows. NaN for what cannot be had.
struct ParameterNorms {
  double values = NAN, gradient = NAN;
};

/// A call of eval(), or of train(False).
struct EvalCall {
  CallSite site;
  Handle module = nullptr;     ///< That it was called on.
  bool follows_train = false;  ///< The program had called train() before, on any module.
};

/// A list, a dict or the like that the program keeps tensors in, or a variable that is one tensor.
struct Container {
  std::string name;
  std::vector<Handle> storages;
  bool holds_graphs = false;
  bool is_bounded = false;  ///< By its type, as a deque with a maxlen is.
  std::int64_t bytes = 0;   ///< That copies of its tensors would take, which may be less than their storages.
};

struct ModuleState {
  std::string path, type;
  bool training = true;
  bool is_trained = false;  ///< An optimizer holds one of its parameters, which needs a gradient.
  std::optional<CallSite> built_at;
  Handle parent = nullptr;
};

/// What a line of the user's may have arranged, before a library went on to run it.
enum class SetUp : std::uint8_t {
  Layer,
  Tokens,
  Precision,
  Checkpointing,
  Adapters,  ///< That a library has left frozen.
  Freezing,
  Schedule,
  Optimizer,
  Data,
  Settings,  ///< Of a library's training loop.
  Weights,   ///< A model that a library builds and loads in one call.
};

constexpr const char* name_of(SetUp what) {
  constexpr const char* kNames[] = {"layer",    "tokens",   "precision", "checkpointing",
                                    "adapters", "freezing", "schedule",  "optimizer",
                                    "data",     "settings", "weights"};
  return kNames[static_cast<int>(what)];
}

struct SetUpCall {
  CallSite site;
  std::string package;  ///< Of the library that the line called. Empty for PyTorch's own.
};

/// The name of a tensor that its module keeps in a list or a dict has a subscript: "net.layers[0].weight".
inline bool is_in_plain_container(std::string_view tensor) {
  return tensor.find('[') != std::string_view::npos;
}

/// A question about a thing that is gone, or that has no name, gets an empty answer.
class Host {
 public:
  virtual ~Host() = default;

  /// The events that it cannot send. The rules that listen to one are reported as not checked.
  virtual EventSet missing_events() const { return 0; }
  virtual void take(const Verdict& verdict) = 0;

  // These are cheap enough for every step.
  virtual std::optional<ParameterState> parameter(Handle parameter) = 0;
  /// The last call of train() or eval() that changed the mode of a recurrent module.
  virtual std::optional<CallSite> mode_set_at(Handle module) = 0;
  virtual bool is_on_gpu() const = 0;

  // These go through many tensors, or wait for a device, so ask them at few steps.
  virtual std::vector<Allocation> allocations() = 0;
  virtual std::vector<ParameterSample> sample(std::span<const Handle> parameters) = 0;
  /// Only a host that follows what is learning is asked.
  virtual std::vector<ParameterNorms> norms(std::span<const Handle> /*parameters*/) { return {}; }
  /// A digest, which is equal where the next random numbers are.
  virtual std::string random_state(Generator generator) = 0;

  // These may search the whole program, so ask them only to report, or once.
  virtual Site describe(const CallSite& site) = 0;
  virtual std::string tensor_name(Handle storage) = 0;
  /// Of an optimizer or a scheduler.
  virtual std::string variable_of(Handle object) = 0;
  virtual Handle module_at(std::string_view path) = 0;
  /// The module that has a tensor of that name.
  Handle owner_of(std::string_view tensor) { return module_at(tensor.substr(0, tensor.rfind('.'))); }
  virtual std::optional<ModuleState> module(Handle module) = 0;
  virtual std::vector<Handle> parameters_of(Handle module) = 0;
  /// The call that left a module in eval mode, which may have been on one that holds it.
  virtual std::optional<EvalCall> eval_call(Handle module) = 0;
  /// An integer that the module was built with, such as "out_features".
  virtual std::optional<std::int64_t> module_size(Handle module, std::string_view argument) = 0;
  /// The parameters and buffers that hold non-finite values now, other than masks.
  virtual std::vector<std::string> poisoned() = 0;
  /// Of the program's GradScaler.
  virtual std::optional<double> loss_scale() = 0;
  /// Without the variables of a forward() that is running.
  virtual std::vector<Container> containers() = 0;
  /// The statement that adds to one of those. Of several, the first after `made_at`.
  virtual std::optional<CallSite> filled_at(const std::string& container, const CallSite& made_at) = 0;
  /// The statement that makes or seeds the generator that this random op is given, if it is in plain sight.
  virtual std::optional<CallSite> seeded_at(const CallSite& /*draw*/) { return std::nullopt; }
  /// The round that the innermost running loop is in, and its last, if those are in plain sight.
  virtual std::optional<std::pair<std::int64_t, std::int64_t>> rounds_of_loop() { return std::nullopt; }
  /// How often a whole run makes that call, if it is in plain sight.
  virtual std::optional<std::int64_t> planned_calls(const CallSite& /*site*/) { return std::nullopt; }

  // Only a script has libraries.
  /// The package whose loop runs beneath the site's line, as under `trainer.train()`.
  virtual std::string driver_of(const CallSite& /*site*/) { return {}; }
  /// The same for the loop that began last, which may be calling the user's code.
  virtual std::string last_driver() { return {}; }
  /// The package that holds the site's `library` line.
  virtual std::string package_of(const CallSite& /*site*/) { return {}; }
  /// `number` is the token that was added, or the rate that a scheduler or an optimizer gave.
  virtual std::optional<SetUpCall> set_up(SetUp /*what*/, Handle /*module*/, double /*number*/) {
    return std::nullopt;
  }
};

}  // namespace culprit::probes
