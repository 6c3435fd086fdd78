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
};

struct ModuleState {
  std::string path, type;
  bool training = true;
  bool is_trained = false;  ///< An optimizer holds one of its parameters, which needs a gradient.
  std::optional<CallSite> built_at;
};

/// What a line of the user's may have arranged, before a library went on to run it.
enum class SetUp : std::uint8_t {
  Layer,
  Tokens,
  Precision,
  Checkpointing,
  Adapters,
  Schedule,
  Optimizer,
  Data,
  Settings,  ///< Of a library's training loop.
};

constexpr const char* name_of(SetUp what) {
  constexpr const char* kNames[] = {"layer",    "tokens",    "precision", "checkpointing", "adapters",
                                    "schedule", "optimizer", "data",      "settings"};
  return kNames[static_cast<int>(what)];
}

struct SetUpCall {
  CallSite site;
  std::string package;  ///< Of the library that the line called. Empty for PyTorch's own.
};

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

  // These may search the whole program, so ask them only to report.
  virtual Site describe(const CallSite& site) = 0;
  virtual std::string tensor_name(Handle storage) = 0;
  virtual std::string optimizer_name(Handle optimizer) = 0;
  virtual Handle module_at(std::string_view path) = 0;
  virtual std::optional<ModuleState> module(Handle module) = 0;
  /// An integer that the module was built with, such as "out_features".
  virtual std::optional<std::int64_t> module_size(Handle module, std::string_view argument) = 0;
  /// The parameters and buffers that hold non-finite values now, other than masks.
  virtual std::vector<std::string> poisoned() = 0;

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
