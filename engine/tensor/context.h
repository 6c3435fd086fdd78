#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "engine/tensor/config_site.h"
#include "kernels/backend.h"

namespace culprit::engine {

class Observer;
class LaunchObserver;

/// A place in a Philox stream.
struct RandomState {
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
};

/// The switches that a config can change. A snapshot restores them.
struct Modes {
  bool grad = true;
  const Location* grad_set_at = nullptr;   ///< The code that last chose `grad`.
  std::optional<kernels::DType> autocast;  ///< Set inside `torch.autocast`.
  bool cudnn = true;
  RandomState random;
};

/// The state that every op needs. It is ambient, like PyTorch's grad mode, so that a gradient can be
/// written as `grad * other`. Each run owns one, and makes it current while it works.
struct Context {
  kernels::Backend* backend = nullptr;
  bool shapes_only = false;                  ///< Floats have shapes but no values.
  std::optional<std::pair<int, int>> torch;  ///< The PyTorch release to behave as; the newest if unset.
  Modes modes;
  ConfigSite site;
  int call_depth = 0;  ///< Of the config's own functions and methods.
  int module_depth = 0;
  int op_depth = 0;
  bool printing = false;      ///< Values read now are only shown, and decide nothing.
  std::uint64_t guesses = 0;  ///< How often a shapes-only run has made up a value.

  std::vector<Observer*> observers;
  LaunchObserver* launch_observer = nullptr;

  /// Reserves `count` counters of the random stream, and returns their start.
  RandomState draw(std::uint64_t count) {
    return {modes.random.seed, std::exchange(modes.random.offset, modes.random.offset + count)};
  }

  /// Tells every observer: `notify(&Observer::on_backward, root, order)`.
  template <class... Parameters, class... Arguments>
  void notify(void (Observer::*event)(Parameters...), Arguments&&... arguments) const {
    for (Observer* observer : observers) (observer->*event)(arguments...);
  }
};

inline thread_local Context* current_context = nullptr;

inline Context& context() { return *current_context; }

/// Gives a variable another value until the end of the scope.
template <class T>
class [[nodiscard]] Scoped {
 public:
  Scoped(T& variable, std::type_identity_t<T> value)
      : variable_(variable), previous_(std::exchange(variable, std::move(value))) {}
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;
  ~Scoped() { variable_ = std::move(previous_); }

 private:
  T& variable_;
  T previous_;
};

struct NoGrad : Scoped<bool> {
  NoGrad() : Scoped(context().modes.grad, false) {}
};

}  // namespace culprit::engine
