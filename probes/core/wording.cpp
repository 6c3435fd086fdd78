#include "probes/core/wording.h"

#include <algorithm>

namespace culprit::probes {

void Wording::note(std::string sentence) {
  if (!sentence.empty()) notes.push_back(std::move(sentence));
}

void Wording::advise(std::string sentence, std::vector<change::Any> changes) {
  remedies.push_back({std::move(sentence), std::move(changes)});
}

std::string text_of(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Inf" : "-Inf";
  if (value == std::round(value) && std::abs(value) < 1e9) return fmt::format("{:.0f}", value);
  const std::string rounded = fmt::format("{:.4g}", value);
  // "1 is outside 0..1" would be a riddle.
  return rounded == "1" ? fmt::format("{:.9g}", value) : rounded;
}

std::string text_of(const Shape& shape) {
  std::string list;
  for (const std::int64_t size : shape) list += (list.empty() ? "" : ", ") + text_of(size);
  return "[" + list + "]";
}

std::string bytes_text(std::optional<std::int64_t> bytes) {
  if (!bytes || *bytes < 1024) return phrase("{} bytes", bytes);
  double amount = static_cast<double>(*bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; amount >= 1024; amount /= 1024) ++prefix;
  return fmt::format("{:.1f} {}iB", amount, *prefix);
}

std::string first_of(std::initializer_list<std::string> choices) {
  const auto* found = std::ranges::find_if_not(choices, &std::string::empty);
  return found == choices.end() ? std::string() : *found;
}

std::string quoted_op(const Site& site, std::string_view otherwise) {
  constexpr std::string_view kAten = "aten::";
  const std::string op = site.op.substr(site.op.starts_with(kAten) ? kAten.size() : 0);
  return first_of({phrase("`{}`", op), std::string(otherwise)});
}

std::string actor(const Site& site, std::string_view otherwise) {
  if (site.op.empty()) return first_of({site.module, std::string(otherwise)});
  return quoted_op(site) + phrase(" in {}", site.module);
}

std::string quoted_tensor(const std::string& name) {
  return name.find_first_of(". ") == std::string::npos ? phrase("`{}`", name) : name;
}

}  // namespace culprit::probes
