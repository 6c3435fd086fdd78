// Variables and statements. Expressions are in evaluator.cpp.
#include "engine/lang/interpreter.h"

#include <algorithm>

#include "base/input_error.h"
#include "base/interrupt.h"
#include "engine/lang/guesses.h"
#include "engine/lang/library.h"
#include "engine/lang/members.h"
#include "engine/lang/operators.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/observer.h"
#include "engine/values/containers.h"
#include "engine/values/nesting.h"
#include "engine/values/snapshot.h"
#include "engine/values/text.h"

namespace culprit::engine {
namespace {

const std::vector<ast::ExprPtr>* parts_of(const ast::Expr& target) {
  if (const auto* tuple = std::get_if<ast::Tuple>(&target.node)) return &tuple->items;
  const auto* list = std::get_if<ast::List>(&target.node);
  return list ? &list->items : nullptr;
}

}  // namespace

At::At(const Location& where)
    : where_(std::exchange(context().site.where, &where)), entry_(context().site.entry) {
  if (context().call_depth == 0) context().site.entry = &where;
}

At::~At() {
  context().site.where = where_;
  context().site.entry = entry_;
}

class Interpreter::Executor {
 public:
  Executor(Interpreter& interpreter, Frame* frame) : interpreter_(interpreter), frame_(frame) {}

  Flow operator()(const ast::Evaluate& statement) const {
    value_of(statement.value);
    return Flow::Next;
  }

  Flow operator()(const ast::Assign& statement) const {
    const Value value = value_of(statement.value);
    for (const ast::ExprPtr& target : statement.targets) interpreter_.assign(*target, value, frame_);
    return Flow::Next;
  }

  Flow operator()(const ast::AugmentedAssign& statement) const {
    const auto updated = [&](const Value& old) {
      return noting_guesses([&] { return apply_augmented(statement.op, old, value_of(statement.value)); });
    };
    // The target's own parts are evaluated once, as in Python.
    if (const auto* subscript = std::get_if<ast::Subscript>(&statement.target->node)) {
      const Value owner = value_of(subscript->object), index = value_of(subscript->index);
      set_item(owner, index, updated(get_item(owner, index)));
    } else if (const auto* attribute = std::get_if<ast::Attribute>(&statement.target->node)) {
      const Value owner = value_of(attribute->object);
      set_attribute(owner, attribute->name, updated(get_attribute(owner, attribute->name)));
    } else {
      interpreter_.assign(*statement.target, updated(value_of(statement.target)), frame_);
    }
    return Flow::Next;
  }

  Flow operator()(const ast::Return& statement) const {
    if (frame_ == nullptr) throw InputError("`return` is outside a function", "end a step with `continue`");
    if (statement.value) frame_->returned = value_of(statement.value);
    return Flow::Return;
  }

  Flow operator()(const ast::Assert& statement) const {
    const std::uint64_t guesses = context().guesses;
    // A condition that rests on a guess cannot be said to have failed.
    if (value_of(statement.condition).truth() || context().guesses != guesses) return Flow::Next;
    refuse("assertion failed{}", statement.message ? ": " + to_text(value_of(statement.message)) : "");
  }

  Flow operator()(const ast::If& statement) const {
    return interpreter_.run(value_of(statement.condition).truth() ? statement.body : statement.otherwise,
                            frame_);
  }

  Flow operator()(const ast::For& statement) const {
    // A list is gone through as it is by then, since the body may change it.
    Value source = value_of(statement.source);
    if (source.object<Sequence>() == nullptr) source = make_list(source.elements());
    const std::vector<Value>& items = source.object<Sequence>()->items;
    for (std::size_t i = 0; i < items.size(); ++i) {
      interpreter_.assign(*statement.target, Value(items[i]), frame_);
      const Flow flow = interpreter_.run(statement.body, frame_);
      if (flow == Flow::Return) return flow;
      if (flow == Flow::Break) break;
    }
    return Flow::Next;
  }

  Flow operator()(const ast::With& statement) const { return run_within(statement, 0); }
  Flow operator()(const ast::Continue& /*statement*/) const { return Flow::Continue; }
  Flow operator()(const ast::Break& /*statement*/) const { return Flow::Break; }
  Flow operator()(const ast::Pass& /*statement*/) const { return Flow::Next; }

 private:
  Value value_of(const ast::ExprPtr& expr) const { return interpreter_.evaluate(*expr, frame_); }

  Flow run_within(const ast::With& statement, std::size_t entered) const {
    if (entered == statement.managers.size()) return interpreter_.run(statement.body, frame_);
    const NestingGuard guard;
    const Value manager = value_of(statement.managers[entered]);
    if (manager.text() != nullptr) lacks("a device in a `with` statement", "leave it out");
    if (manager.object() == nullptr) wrong_type("something like torch.no_grad()", manager);
    manager.object()->enter();
    const std::unique_ptr<Object, void (*)(Object*)> leaver(manager.object(),
                                                            [](Object* open) { open->leave(); });
    return run_within(statement, entered + 1);
  }

  Interpreter& interpreter_;
  Frame* frame_;
};

Interpreter::Flow Interpreter::run(const ast::Block& block, Frame* frame) {
  for (const ast::Stmt& statement : block) {
    const At at(statement.where);
    reach(statement.where);
    try {
      const Flow flow = std::visit(Executor(*this, frame), statement.node);
      if (flow != Flow::Next) return flow;
    } catch (InputError& error) {
      if (!error.where) error.where = statement.where;
      throw;
    }
  }
  return Flow::Next;
}

void Interpreter::reach(const Location& code) {
  check_interrupt();
  if (context().shapes_only) reached_.insert(&code);
}

void Interpreter::assign(const ast::Expr& target, const Value& value, Frame* frame) {
  if (const auto* name = std::get_if<ast::Name>(&target.node)) {
    if (frame == nullptr) return set(name->id, value);
    const auto known = std::ranges::find(frame->variables, name->id, &std::pair<Symbol, Value>::first);
    if (known == frame->variables.end()) {
      frame->variables.emplace_back(name->id, value);
    } else {
      known->second = value;
    }
  } else if (const auto* attribute = std::get_if<ast::Attribute>(&target.node)) {
    set_attribute(evaluate(*attribute->object, frame), attribute->name, value);
  } else if (const auto* subscript = std::get_if<ast::Subscript>(&target.node)) {
    const Value owner = evaluate(*subscript->object, frame);
    set_item(owner, evaluate(*subscript->index, frame), value);
  } else if (const auto* parts = parts_of(target)) {
    const std::vector<Value> elements = value.elements();
    if (elements.size() != parts->size()) {
      refuse("cannot unpack {} values of a {} into {} names", elements.size(), value.type_name(),
             parts->size());
    }
    for (std::size_t i = 0; i < elements.size(); ++i) assign(*(*parts)[i], elements[i], frame);
  } else {
    throw InputError("cannot assign to this", {}, target.where);
  }
}

void Interpreter::set(Symbol name, Value value) {
  if (name.id() >= slots_.size()) slots_.resize(name.id() + 1);
  Slot& slot = slots_[name.id()];
  if (slot.assignments++ == 0) {
    slot.index = globals_.size();
    globals_.emplace_back(name, Value());
  }
  globals_[slot.index].second = std::move(value);
}

const Value* Interpreter::find(Symbol name) const {
  return assignments(name) > 0 ? &globals_[slots_[name.id()].index].second : nullptr;
}

Value Interpreter::look_up(Symbol name, const Frame* frame) {
  for (; frame != nullptr; frame = frame->enclosing) {
    for (const auto& [known, value] : frame->variables) {
      if (known == name) return value;
    }
  }
  if (const Value* global = find(name)) return *global;
  if (auto supplied = supply ? supply(name) : std::nullopt) return std::move(*supplied);
  if (auto builtin = library().attribute(name)) return std::move(*builtin);
  throw InputError(fmt::format("`{}` is used before it has a value", name.text()),
                   "assign it on an earlier line, or in the phase's `before` block");
}

void Interpreter::keep(Snapshot& snapshot) {
  snapshot.keep(globals_);
  snapshot.keep(slots_);
  for (const auto& global : globals_) snapshot.visit(global.second);
}

}  // namespace culprit::engine
