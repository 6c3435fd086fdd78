// Python's built-in functions.
#include <algorithm>
#include <cmath>

#include "base/interrupt.h"
#include "base/utf8.h"
#include "engine/lang/library.h"
#include "engine/lang/members.h"
#include "engine/lang/numbers.h"
#include "engine/lang/operators.h"
#include "engine/nn/module.h"
#include "engine/ops/op.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/observer.h"
#include "engine/values/containers.h"
#include "engine/values/nesting.h"
#include "engine/values/text.h"

namespace culprit::engine {
namespace {

using Values = std::vector<Value>;

Value range(std::int64_t first, std::optional<std::int64_t> second, std::int64_t step) {
  if (step == 0) refuse("range() step must not be zero");
  const std::int64_t start = second ? first : 0;
  const double count = std::ceil((static_cast<double>(second.value_or(first)) - start) / step);
  check_length(count);
  Values items;
  for (std::int64_t i = 0; i < count; ++i) items.emplace_back(start + i * step);
  return make_stand_in("range", std::move(items));
}

std::int64_t length(const Value& value) {
  if (value.text() != nullptr) return std::ranges::count_if(*value.text(), starts_character);
  if (value.is_tensor()) {
    if (value.tensor().dim() == 0) refuse("len() of a 0-d tensor");
    return value.tensor().size(0);
  }
  const auto count = value.object() != nullptr ? value.object()->length() : std::nullopt;
  if (!count) refuse("object of type '{}' has no len()", value.type_name());
  return *count;
}

Value dict(const Value& source, Dict& keywords) {
  const auto result = std::make_shared<Dict>(entries_of(source));
  result->update(keywords.entries());
  return result;
}

Value zip(const std::vector<Values>& sources) {
  Values rows;
  const std::size_t count = sources.empty() ? 0 : std::ranges::min(sources, {}, &Values::size).size();
  for (std::size_t i = 0; i < count; ++i) {
    check_interrupt();
    Values row;
    for (const Values& source : sources) row.push_back(source[i]);
    rows.push_back(make_tuple(std::move(row)));
  }
  return make_stand_in("zip", std::move(rows));
}

Value enumerate(Values items, std::int64_t start) {
  for (Value& item : items) item = make_tuple({start++, item});
  return make_stand_in("enumerate", std::move(items));
}

template <ast::CompareOp Beats>
Value extreme(const Values& arguments) {
  const Values items = arguments.size() == 1 ? arguments.front().elements() : arguments;
  if (items.empty()) refuse("the sequence is empty");
  Value best = items.front();
  for (const Value& item : std::span(items).subspan(1)) {
    if (apply(Beats, item, best).truth()) best = item;
  }
  return best;
}

Value sum(const Values& items, Value total) {
  for (const Value& item : items) total = apply(ast::BinaryOp::Add, total, item);
  return total;
}

std::string class_name(const Value& type) {
  if (const auto name = find_attribute(type, "__name__")) return to_text(*name);
  if (type.object() == &library().at("torch.Tensor")) return "Tensor";
  if (type.object<OpFunction>() != nullptr) lacks("isinstance() with this class");
  wrong_type("a type", type);
}

bool is_instance(const Value& value, const Value& type) {
  const NestingGuard guard;
  if (const auto* types = type.object<Sequence>()) {
    return std::ranges::any_of(types->items, [&](const Value& one) { return is_instance(value, one); });
  }
  const std::string name = class_name(type);
  if (const auto* module = value.object<Module>()) return module->is_a(name);
  if (name == "OrderedDict") return value.object<Dict>() != nullptr;
  if (name == "tuple") return value.object<Sequence>() != nullptr && !value.object<Sequence>()->is_list;
  if (name == "Parameter") return value.is_tensor() && value.tensor()->is_parameter;
  return name == value.type_name() || (name == "int" && value.is_integer());
}

void print(const Values& values, const std::optional<std::string>& separator, const Value& /*end*/,
           bool /*flush*/) {
  std::string line;
  for (const Value& value : values)
    line += (&value == values.data() ? "" : separator.value_or(" ")) + to_text(value);
  context().notify(&Observer::on_print, line);
}

Value attribute_or(const Value& owner, const std::string& name, const Values& fallback) {
  return fallback.empty() ? get_attribute(owner, name)
                          : find_attribute(owner, name).value_or(fallback.front());
}

}  // namespace

void add_builtins(Namespace& library) {
  for (const Native& function : std::initializer_list<Native>{
           {"range(start, stop=None, step=1)", range},
           {"len(value)", length},
           {"list(items=())", make_list},
           {"tuple(items=())", [](const Values&items) { return make_tuple(items); }},
           {"dict(source=(), **entries)", dict},
           {"OrderedDict(source=(), **entries)", dict},
           {"zip(*sources)", zip},
           {"enumerate(items, start=0)", enumerate},
           {"reversed(items)",
            [](const Values&items) {
              return make_list({items.rbegin(), items.rend()});
            }},
           {"int(value=0, ...)", to_int},
           {"float(value=0)", to_float},
           {"bool(value=False)", [](bool value) { return value; }},
           {"str(value='', ...)", to_text},
           {"min(*values)", extreme<ast::CompareOp::Lt>},
           {"max(*values)", extreme<ast::CompareOp::Gt>},
           {"sum(items, start=0)", sum},
           {"any(items)", [](const Values&items) { return std::ranges::any_of(items, &Value::truth); }},
           {"all(items)", [](const Values&items) { return std::ranges::all_of(items, &Value::truth); }},
           {"abs(value)",
            [](const Value&value) {
              if (value.is_tensor()) return op("abs")(value);
              return apply(ast::BinaryOp::Mul, value, std::signbit(value.number()) ? -1 : 1);
            }},
           {"round(value, ndigits=None)", round_number},
           {"isinstance(value, type)", is_instance},
           {"getattr(object, name, *default)", attribute_or},
           {"hasattr(object, name)",
            [](const Value&owner, const std::string&name) {
              return find_attribute(owner, name).has_value();
            }},
           {"print(*values, sep=' ', end=None, flush=False)", print},
       }) {
    library.add(function);
  }
}

}  // namespace culprit::engine
