#include "engine/values/text.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/input_error.h"
#include "base/utf8.h"
#include "engine/tensor/errors.h"
#include "engine/values/containers.h"
#include "engine/values/nesting.h"

namespace culprit::engine {
namespace {

std::string float_text(double value) {
  std::string text = fmt::format("{}", value);
  if (text == "-nan") return "nan";
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string element_text(double value, DType dtype) {
  if (dtype == DType::Bool) return value != 0 ? "True" : "False";
  return kernels::is_floating(dtype) ? fmt::format("{:.4f}", value) : fmt::format("{:.0f}", value);
}

/// Long axes show their first and last few entries, as PyTorch's do.
std::string nested_text(const Tensor& tensor, std::span<const double> values, int axis) {
  constexpr std::int64_t kEdge = 3, kShownInFull = 1000;
  if (axis == tensor.dim()) return element_text(values.front(), tensor.dtype());
  const std::int64_t count = tensor.size(axis);
  std::vector<std::string> parts;
  for (std::int64_t i = 0; i < count; ++i) {
    if (i == kEdge && count > 2 * kEdge && tensor.numel() > kShownInFull) {
      parts.emplace_back("...");
      i = count - kEdge;
    }
    const std::size_t each = values.size() / count;
    parts.push_back(nested_text(tensor, values.subspan(i * each, each), axis + 1));
  }
  return fmt::format("[{}]", fmt::join(parts, ", "));
}

std::string container_text(const Value& value) {
  const NestingGuard guard;
  std::vector<std::string> parts;
  double length = 0;
  const auto add = [&](std::string part) {
    check_length(length += static_cast<double>(part.size()));
    parts.push_back(std::move(part));
  };
  if (const auto* dict = value.object<Dict>()) {
    for (const auto& [key, item] : dict->entries()) add(repr(key) + ": " + repr(item));
    return fmt::format("{{{}}}", fmt::join(parts, ", "));
  }
  const Sequence& sequence = *value.object<Sequence>();
  for (const Value& item : sequence.items) add(repr(item));
  if (sequence.is_list) return fmt::format("[{}]", fmt::join(parts, ", "));
  return fmt::format("({}{})", fmt::join(parts, ", "), parts.size() == 1 ? "," : "");
}

/// A tensor without axes formats as its number.
Value plain(const Value& value) {
  if (!value.is_tensor() || value.tensor().dim() > 0) return value;
  return value.tensor().is_floating() ? Value(value.number()) : Value(value.integer());
}

}  // namespace

std::string to_text(const Value& value) {
  if (value.text() != nullptr) return *value.text();
  if (value.is_none()) return "None";
  if (const auto* flag = value.get_if<bool>()) return *flag ? "True" : "False";
  if (value.is_integer()) return std::to_string(value.integer());
  if (value.is_number()) return float_text(value.number());
  if (const auto* dtype = value.get_if<DType>()) return fmt::format("torch.{}", *dtype);
  if (value.is_tensor())
    return fmt::format("tensor({})", nested_text(value.tensor(), value.tensor().values(), 0));
  if (value.object<Sequence>() != nullptr || value.object<Dict>() != nullptr) return container_text(value);
  return fmt::format("<{}>", value.type_name());
}

std::string repr(const Value& value) {
  return value.text() ? fmt::format("'{}'", *value.text()) : to_text(value);
}

std::string format_value(const Value& value, const std::string& spec) {
  const Value shown = plain(value);
  if (spec.empty()) return to_text(shown);
  if (spec.back() == '%')
    return format_value(shown.number() * 100, spec.substr(0, spec.size() - 1) + "f") + "%";
  std::string pattern = "{:" + spec + "}";
  std::erase(pattern, ',');  // Thousands are not grouped.
  try {
    if (!shown.is_number()) return fmt::format(fmt::runtime(pattern), to_text(shown));
    const bool as_float =
        !shown.is_integer() || std::string_view("efgEFG").find(spec.back()) != std::string::npos;
    if (as_float) return fmt::format(fmt::runtime(pattern), shown.number());
    return fmt::format(fmt::runtime(pattern), shown.integer());
  } catch (const fmt::format_error&) {
    throw InputError(fmt::format("the format `{}` does not suit a {}", spec, shown.type_name()));
  }
}

std::vector<Value> characters_of(std::string_view text) {
  std::vector<Value> characters;
  for (auto first = text.begin(); first != text.end();) {
    const auto next = std::find_if(first + 1, text.end(), starts_character);
    characters.emplace_back(std::string(first, next));
    first = next;
  }
  return characters;
}

}  // namespace culprit::engine
