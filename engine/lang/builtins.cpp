// Python's built-in functions.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "engine/lang/containers.h"
#include "engine/lang/definitions.h"
#include "engine/lang/library.h"
#include "engine/lang/members.h"
#include "engine/lang/operators.h"
#include "engine/lang/text.h"
#include "engine/nn/module.h"
#include "engine/ops/op.h"
#include "engine/run/observer.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"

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
  return make_list(std::move(items));  // Not a tuple, so that x[range(n)] picks rows.
}

std::int64_t length(const Value& value) {
  if (value.text() != nullptr) return std::ssize(*value.text());
  if (!value.is_tensor()) return std::ssize(value.elements());
  if (value.tensor().dim() == 0) refuse("len() of a 0-d tensor");
  return value.tensor().size(0);
}

Value dict(const Value& source, Dict& keywords) {
  const auto result = std::make_shared<Dict>();
  if (const auto* other = source.object<Dict>()) {
    result->entries = other->entries;
  } else {
    for (const Value& pair : source.elements()) result->set_item(get_item(pair, 0), get_item(pair, 1));
  }
  for (const auto& [key, value] : keywords.entries) result->set_item(key, value);
  return result;
}

Value zip(const std::vector<Values>& sources) {
  Values rows;
  const std::size_t count = sources.empty() ? 0 : std::ranges::min(sources, {}, &Values::size).size();
  for (std::size_t i = 0; i < count; ++i) {
    Values row;
    for (const Values& source : sources) row.push_back(source[i]);
    rows.push_back(make_tuple(std::move(row)));
  }
  return make_list(std::move(rows));
}

Value enumerate(Values items, std::int64_t start) {
  for (Value& item : items) item = make_tuple({start++, item});
  return make_list(std::move(items));
}

double to_float(const Value& value) {
  if (value.is_tensor()) return op("item")(value).number();
  if (value.text() == nullptr) return value.number();
  std::string_view text = *value.text();
  if (text.starts_with('+')) text.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) refuse("could not convert string to float: {}", repr(value));
  return number;
}

std::int64_t to_int(const Value& value) {
  if (value.is_integer()) return value.integer();
  const double number = to_float(value);
  if (!(std::abs(number) < 0x1p63)) refuse("cannot convert float {} to integer", number);
  return static_cast<std::int64_t>(number);
}

template <ast::CompareOp Beats>
Value extreme(const Values& arguments) {
  const Values items = arguments.size() == 1 ? arguments.front().elements() : arguments;
  if (items.empty()) refuse("the sequence is empty");
  Value best = items.front();
  for (const Value& item : items) {
    if (apply(Beats, item, best).truth()) best = item;
  }
  return best;
}

Value sum(const Values& items, Value total) {
  for (const Value& item : items) total = apply(ast::BinaryOp::Add, total, item);
  return total;
}

Value round_number(double value, std::optional<std::int64_t> digits) {
  if (!digits) return to_int(std::nearbyint(value));
  const double scale = std::pow(10.0, *digits);
  return std::nearbyint(value * scale) / scale;
}

std::string class_name(const Value& type) {
  if (const auto* own = type.object<ModuleType>()) return own->config.name.text();
  if (const auto* built_in = type.object<NativeFunction>())
    return std::string(built_in->native.signature().name());
  if (type.object() == &library().at("torch.Tensor")) return "Tensor";
  wrong_type("a type", type);
}

bool is_instance(const Value& value, const Value& type) {
  if (const auto* types = type.object<Sequence>()) {
    return std::ranges::any_of(types->items, [&](const Value& one) { return is_instance(value, one); });
  }
  const std::string name = class_name(type);
  if (const auto* module = value.object<Module>()) return module->is_a(name);
  if (name == "Parameter") return value.is_tensor() && value.tensor()->is_parameter;
  return name == value.type_name() || (name == "int" && value.is_integer());
}

void print(const Values& values, const std::string& separator, const Value& /*end*/, bool /*flush*/) {
  std::string line;
  for (const Value& value : values) line += (&value == values.data() ? "" : separator) + to_text(value);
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
           {"int(value)", to_int},
           {"float(value)", to_float},
           {"bool(value)", [](bool value) { return value; }},
           {"str(value)", to_text},
           {"min(*values)", extreme<ast::CompareOp::Lt>},
           {"max(*values)", extreme<ast::CompareOp::Gt>},
           {"sum(items, start=0)", sum},
           {"any(items)", [](const Values&items) { return std::ranges::any_of(items, &Value::truth); }},
           {"all(items)", [](const Values&items) { return std::ranges::all_of(items, &Value::truth); }},
           {"abs(value)",
            [](const Value&value) {
              if (value.is_tensor()) return op("abs")(value);
              return value.number() < 0 ? apply(ast::UnaryOp::Negate, value) : value;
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
