#include "probes/rules/fact.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cmath>

namespace culprit::probes {

bool Fact::known() const { return value_ != nullptr && !value_->is_null(); }

Fact Fact::operator[](std::string_view key) const {
  if (!known()) return {};
  const auto found = value_->find(std::string(key));
  return found == value_->end() ? Fact() : Fact(*found);
}

std::vector<Fact> Fact::items() const {
  if (!known() || !value_->is_array()) return {};
  return {value_->begin(), value_->end()};
}

bool Fact::is(std::string_view word) const {
  return known() && value_->is_string() && value_->get_ref<const std::string&>() == word;
}

bool Fact::is_true() const { return known() && value_->is_boolean() && value_->get<bool>(); }

bool Fact::is_false() const { return known() && value_->is_boolean() && !value_->get<bool>(); }

std::optional<double> Fact::number() const {
  if (is("nan")) return NAN;
  if (is("inf")) return INFINITY;
  if (is("-inf")) return -INFINITY;
  if (known() && value_->is_number()) return value_->get<double>();
  return std::nullopt;
}

std::string Fact::text() const {
  if (!known() || value_->is_object()) return {};
  if (value_->is_number_integer() || value_->is_boolean()) return value_->dump();
  if (const auto value = number()) return number_text(*value);
  if (value_->is_string()) return value_->get<std::string>();
  std::string list;
  for (const Fact item : items()) list += (list.empty() ? "" : ", ") + item.text();
  return "[" + list + "]";
}

std::string number_text(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Inf" : "-Inf";
  if (value == std::round(value) && std::abs(value) < 1e9) return fmt::format("{:.0f}", value);
  const std::string rounded = fmt::format("{:.4g}", value);
  // "1 is outside 0..1" would be a riddle.
  return rounded == "1" ? fmt::format("{:.9g}", value) : rounded;
}

}  // namespace culprit::probes
