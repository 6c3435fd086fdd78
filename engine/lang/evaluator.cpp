// Expressions.
#include "base/input_error.h"
#include "engine/lang/guesses.h"
#include "engine/lang/interpreter.h"
#include "engine/lang/members.h"
#include "engine/lang/operators.h"
#include "engine/tensor/context.h"
#include "engine/values/constants.h"
#include "engine/values/containers.h"
#include "engine/values/text.h"

namespace culprit::engine {

class Interpreter::Evaluator {
 public:
  Evaluator(Interpreter& interpreter, Frame* frame) : interpreter_(interpreter), frame_(frame) {}

  Value operator()(const ast::Literal& literal) const { return literal_value(literal); }

  Value operator()(const ast::Name& name) const { return interpreter_.look_up(name.id, frame_); }

  Value operator()(const ast::FString& pattern) const {
    std::string text;
    for (const auto& part : pattern.parts) {
      text += part.text;
      if (!part.value) continue;
      const Value value = value_of(part.value);
      text += format_value(part.repr ? Value(repr(value)) : value, part.spec);
      check_length(static_cast<double>(text.size()));
    }
    return text;
  }

  Value operator()(const ast::Starred& /*starred*/) const { throw InputError("`*` cannot be used here"); }
  Value operator()(const ast::Tuple& tuple) const { return make_tuple(values_of(tuple.items)); }
  Value operator()(const ast::List& list) const { return make_list(values_of(list.items)); }

  Value operator()(const ast::Dict& literal) const {
    const auto dict = std::make_shared<Dict>();
    for (const auto& [key, value] : literal.items) {
      const Value name = value_of(key);
      dict->set_item(name, value_of(value));
    }
    return dict;
  }

  /// It ends with the first element whose truth is `decisive`.
  Value operator()(const ast::Comprehension& loop, std::optional<bool> decisive = {}) const {
    Frame own{.enclosing = frame_};
    const Evaluator inner(interpreter_, &own);
    const auto dict = std::make_shared<Dict>();
    std::vector<Value> items;
    for (const Value& element : value_of(loop.source).elements()) {
      interpreter_.assign(*loop.target, element, &own);
      if (loop.condition && !inner.value_of(loop.condition).truth()) continue;
      if (loop.key) {
        const Value key = inner.value_of(loop.key);
        dict->set_item(key, inner.value_of(loop.element));
      } else {
        items.push_back(inner.value_of(loop.element));
        if (decisive && items.back().truth() == *decisive) break;
      }
    }
    return loop.key ? Value(dict) : make_list(std::move(items));
  }

  Value operator()(const ast::Attribute& attribute) const {
    return get_attribute(value_of(attribute.object), attribute.name);
  }

  Value operator()(const ast::Call& call) const {
    static const Symbol print("print");
    const auto* name = std::get_if<ast::Name>(&call.callee->node);
    const Scoped printing(context().printing, context().printing || (name != nullptr && name->id == print));
    const Value callee = value_of(call.callee);
    Arguments arguments{positional_arguments(call, callee)};
    for (const auto& [keyword, value] : call.keywords)
      arguments.keywords.emplace_back(keyword, value_of(value));
    return call_value(callee, std::move(arguments));
  }

  Value operator()(const ast::Slice& bounds) const {
    const auto bound = [&](const ast::ExprPtr& expr) {
      return from_value<std::optional<std::int64_t>>(expr ? value_of(expr) : Value());
    };
    const auto slice = std::make_shared<Slice>();
    slice->start = bound(bounds.start);
    slice->stop = bound(bounds.stop);
    slice->step = bound(bounds.step);
    return slice;
  }

  Value operator()(const ast::Subscript& subscript) const {
    const Value owner = value_of(subscript.object);
    return get_item(owner, value_of(subscript.index));
  }

  Value operator()(const ast::Unary& unary) const { return apply(unary.op, value_of(unary.operand)); }

  Value operator()(const ast::Binary& binary) const {
    const Value left = value_of(binary.left);
    return apply(binary.op, left, value_of(binary.right));
  }

  Value operator()(const ast::Compare& chain) const {
    Value left = value_of(chain.first);
    Value result = true;
    for (const auto& [op, operand] : chain.rest) {
      if (!result.truth()) break;
      Value right = value_of(operand);
      result = apply(op, left, right);
      left = std::move(right);
    }
    return result;
  }

  Value operator()(const ast::Logical& logical) const {
    const Value left = value_of(logical.left);
    return left.truth() == logical.is_and ? value_of(logical.right) : left;
  }

  Value operator()(const ast::Conditional& choice) const {
    return value_of(value_of(choice.condition).truth() ? choice.if_true : choice.if_false);
  }

 private:
  Value value_of(const ast::ExprPtr& expr) const { return interpreter_.evaluate(*expr, frame_); }

  /// A generator is made into a list, but for `any` and `all` only as far as they would read it.
  std::vector<Value> positional_arguments(const ast::Call& call, const Value& callee) const {
    const auto* loop =
        call.arguments.size() == 1 ? std::get_if<ast::Comprehension>(&call.arguments[0]->node) : nullptr;
    const auto* builtin = loop != nullptr && loop->is_generator ? callee.object<NativeFunction>() : nullptr;
    const std::string_view name = builtin != nullptr ? builtin->native.signature().name() : "";
    if (name != "any" && name != "all") return values_of(call.arguments);
    return {(*this)(*loop, name == "any")};
  }

  std::vector<Value> values_of(const std::vector<ast::ExprPtr>& exprs) const {
    constexpr std::size_t kRoomForDefaults = 4;  // So that binding a call seldom has to grow it.
    std::vector<Value> values;
    values.reserve(exprs.size() + kRoomForDefaults);
    for (const ast::ExprPtr& expr : exprs) {
      if (const auto* starred = std::get_if<ast::Starred>(&expr->node)) {
        for (Value& element : value_of(starred->value).elements()) values.push_back(std::move(element));
      } else {
        values.push_back(value_of(expr));
      }
    }
    return values;
  }

  Interpreter& interpreter_;
  Frame* frame_;
};

Value Interpreter::evaluate(const ast::Expr& expr, Frame* frame) {
  const At at(expr.where);
  reach(expr.where);
  try {
    return noting_guesses([&] { return std::visit(Evaluator(*this, frame), expr.node); });
  } catch (InputError& error) {
    if (!error.where) error.where = expr.where;
    throw;
  }
}

}  // namespace culprit::engine
