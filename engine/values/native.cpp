#include "engine/values/native.h"

#include <algorithm>

#include "base/input_error.h"
#include "engine/syntax/parser.h"
#include "engine/tensor/errors.h"
#include "engine/values/constants.h"
#include "engine/values/containers.h"

namespace culprit::engine {
namespace {

std::vector<std::string_view> split_parameters(std::string_view signature) {
  std::vector<std::string_view> parts;
  std::size_t start = signature.find('(') + 1;
  if (start == 0) return parts;
  int depth = 0;
  for (std::size_t at = start; at < signature.size(); ++at) {
    depth += static_cast<int>(signature[at] == '(') - static_cast<int>(signature[at] == ')');
    if (depth >= 0 && (signature[at] != ',' || depth > 0)) continue;
    if (at > start) parts.push_back(signature.substr(start, at - start));
    start = signature.find_first_not_of(' ', at + 1);
  }
  return parts;
}

}  // namespace

void wrong_type(std::string_view expected, const Value& value) {
  OpError error(fmt::format("expected {}, but got {}", expected, value.type_name()));
  if (expected == "Tensor" && value.object<Sequence>() != nullptr) {
    error.hint = "pick the tensor out of it first, as in `out, state = rnn(x)` or `x.max(1).values`";
  }
  throw error;
}

Dims to_dims(const Value& value) {
  if (value.object() == nullptr) return {value.integer()};
  Dims dims;
  for (const Value& item : value.elements()) {
    for (const Value& size : item.object() != nullptr ? item.elements() : std::vector{item}) {
      if (dims.size() == kernels::kMaxRank) throw InputError("a tensor can have at most 8 axes");
      dims.push_back(size.integer());
    }
  }
  return dims;
}

struct Signature::Parsed {
  struct Parameter {
    Symbol name, other_name;
    std::optional<Value> fallback;
  };
  std::vector<Parameter> parameters;
  std::size_t positional = 0;  ///< How many can be given by position.
  std::optional<std::size_t> rest, other_keywords;
  bool is_abridged = false;
};

const Signature::Parsed& Signature::parsed() const {
  if (parsed_) return *parsed_;
  auto parsed = std::make_shared<Parsed>();
  bool by_position = true;
  for (std::string_view part : split_parameters(text_)) {
    if (part == "...") {
      parsed->is_abridged = true;
      by_position = false;
      continue;
    }
    const std::size_t stars = std::min(part.find_first_not_of('*'), part.size());
    part.remove_prefix(stars);
    by_position &= stars == 0;
    if (part.empty()) continue;
    if (stars > 0) (stars == 1 ? parsed->rest : parsed->other_keywords) = parsed->parameters.size();
    parsed->positional += by_position ? 1 : 0;

    const std::size_t equals = part.find('=');
    const std::string_view names = part.substr(0, equals);
    Parsed::Parameter parameter{names.substr(0, names.find('|')), names.substr(names.find('|') + 1)};
    if (equals != std::string_view::npos) {
      parameter.fallback = constant_value(*parse_expression(part.substr(equals + 1)));
    }
    parsed->parameters.push_back(std::move(parameter));
  }
  parsed_ = std::move(parsed);
  return *parsed_;
}

std::vector<Symbol> Signature::parameter_names() const {
  std::vector<Symbol> names;
  for (const auto& parameter : parsed().parameters) names.push_back(parameter.name);
  return names;
}

std::optional<std::size_t> Signature::index_of(Symbol keyword) const {
  const auto& parameters = parsed().parameters;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].name == keyword || parameters[i].other_name == keyword) return i;
  }
  return std::nullopt;
}

void Signature::check_keyword(Symbol keyword) const {
  if (index_of(keyword) || parsed().other_keywords) return;
  std::vector<std::string> known;
  for (const Symbol parameter : parameter_names()) known.push_back(parameter.text());
  const std::string nearest = suggest_spelling(keyword.text(), known);
  throw InputError(fmt::format("{}() has no argument `{}`", name(), keyword.text()),
                   nearest.empty() ? fmt::format("culprit knows it as {}", text_) : nearest);
}

std::vector<Value> Signature::bind(Arguments arguments) const {
  const Parsed& shape = parsed();
  std::vector<Value> bound = std::move(arguments.positional);
  const std::size_t by_position = std::min(bound.size(), shape.positional);
  if (bound.size() > by_position && !shape.rest) {
    if (shape.is_abridged) {
      lacks(fmt::format("{}() with {} positional arguments", name(), bound.size()),
            fmt::format("it knows {}", text_));
    }
    refuse("{}() takes at most {} positional arguments, but got {}", name(), shape.positional, bound.size());
  }
  const std::vector<Value> extra(bound.begin() + by_position, bound.end());
  bound.resize(by_position);
  bound.resize(shape.parameters.size());
  if (shape.rest) bound[*shape.rest] = make_tuple(extra);
  if (shape.other_keywords) bound[*shape.other_keywords] = std::make_shared<Dict>();

  std::uint64_t given = (std::uint64_t{1} << by_position) - 1;
  for (auto& [keyword, value] : arguments.keywords) {
    check_keyword(keyword);
    const std::optional<std::size_t> index = index_of(keyword);
    if (!index) {
      bound[*shape.other_keywords].object()->set_item(keyword.text(), value);
      continue;
    }
    if ((given >> *index & 1) != 0) refuse("{}() got two values for `{}`", name(), keyword.text());
    given |= std::uint64_t{1} << *index;
    bound[*index] = index == shape.rest ? make_tuple({value}) : std::move(value);
  }
  for (std::size_t i = by_position; i < bound.size(); ++i) {
    if ((given >> i & 1) != 0 || i == shape.rest || i == shape.other_keywords) continue;
    const auto& parameter = shape.parameters[i];
    if (!parameter.fallback) refuse("{}() is missing the argument `{}`", name(), parameter.name.text());
    bound[i] = *parameter.fallback;
  }
  return bound;
}

void Native::check_arity(std::size_t parameters, std::size_t values) {
  if (parameters != values) {
    throw std::logic_error(
        fmt::format("a signature names {} parameters, its function {}", values, parameters));
  }
}

Methods::Methods(std::initializer_list<Native> methods) {
  for (const Native& method : methods) methods_.emplace_back(method.signature().name(), method);
}

const Native* Methods::find(Symbol name) const {
  const auto found = std::ranges::find(methods_, name, &std::pair<Symbol, Native>::first);
  return found == methods_.end() ? nullptr : &found->second;
}

std::vector<std::string> Methods::names() const {
  std::vector<std::string> names;
  names.reserve(methods_.size());
  for (const auto& method : methods_) names.push_back(method.first.text());
  return names;
}

}  // namespace culprit::engine
