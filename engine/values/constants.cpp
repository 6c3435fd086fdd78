#include "engine/values/constants.h"

#include "engine/values/containers.h"

namespace culprit::engine {

Value literal_value(const ast::Literal& literal) {
  return std::visit(
      []<class T>(const T& value) -> Value {
        if constexpr (std::same_as<T, ast::None>) {
          return {};
        } else if constexpr (std::same_as<T, ast::Ellipsis>) {
          return Value::Ellipsis();
        } else {
          return value;
        }
      },
      literal.value);
}

Value constant_value(const ast::Expr& expr) {
  if (const auto* negative = std::get_if<ast::Unary>(&expr.node)) {
    const Value number = constant_value(*negative->operand);
    return number.is_integer() ? Value(-number.integer()) : Value(-number.number());
  }
  const auto* tuple = std::get_if<ast::Tuple>(&expr.node);
  if (tuple == nullptr) return literal_value(std::get<ast::Literal>(expr.node));
  std::vector<Value> items;
  items.reserve(tuple->items.size());
  for (const ast::ExprPtr& item : tuple->items) items.push_back(constant_value(*item));
  return make_tuple(std::move(items));
}

}  // namespace culprit::engine
