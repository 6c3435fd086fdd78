#pragma once

#include <functional>
#include <unordered_set>

#include "engine/syntax/ast.h"
#include "engine/values/value.h"

namespace culprit::engine {

/// Runs the config language in the current Context. The code must outlive whatever it makes, since sites
/// point into it.
class Interpreter {
 public:
  /// How a block ended.
  enum class Flow : std::uint8_t { Next, Continue, Break, Return };

  /// The variables of one call or comprehension.
  struct Frame {
    std::vector<std::pair<Symbol, Value>> variables;
    const Frame* enclosing = nullptr;
    Value returned;
  };

  /// Without a frame, these read and assign global variables.
  Value evaluate(const ast::Expr& expr, Frame* frame = nullptr);
  Flow run(const ast::Block& block, Frame* frame = nullptr);

  void set(Symbol name, Value value);
  /// A global variable, or null.
  const Value* find(Symbol name) const;
  /// In the order of their first assignment.
  const std::vector<std::pair<Symbol, Value>>& globals() const { return globals_; }

  /// Goes up with each assignment of this global, so that a caller can tell whether a block assigned it.
  std::uint64_t assignments(Symbol name) const {
    return name.id() < slots_.size() ? slots_[name.id()].assignments : 0;
  }

  /// Whether a shapes-only run has come to this statement or expression.
  bool has_reached(const Location& code) const { return reached_.contains(&code); }

  void keep(Snapshot& snapshot);

  /// Asked for a name that is not yet a variable, so that objects can be built on first use.
  std::function<std::optional<Value>(Symbol)> supply;

 private:
  class Evaluator;
  class Executor;

  void reach(const Location& code);
  Value look_up(Symbol name, const Frame* frame);
  void assign(const ast::Expr& target, const Value& value, Frame* frame);

  std::vector<std::pair<Symbol, Value>> globals_;
  struct Slot {
    std::size_t index = 0;  ///< Into `globals_`, once there has been an assignment.
    std::uint64_t assignments = 0;
  };
  std::vector<Slot> slots_;  ///< By symbol id.
  std::unordered_set<const Location*> reached_;
};

/// Makes `where` the running code, until the end of the scope.
class [[nodiscard]] At {
 public:
  explicit At(const Location& where);
  At(const At&) = delete;
  At& operator=(const At&) = delete;
  ~At();

 private:
  const Location* where_;
  const Location* entry_;
};

}  // namespace culprit::engine
