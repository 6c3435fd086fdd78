// What a rule says of a fault, and the pieces that its sentences are built from. Any fact may be missing,
// so a piece that lacks one is empty, and an empty sentence is left out.
#pragma once

#include <fmt/core.h>

#include "probes/core/history.h"
#include "probes/core/remedy.h"

namespace culprit::probes {

struct Wording {
  std::string message;  ///< A headline that stands alone.
  std::string cause_label, symptom_label;
  std::string identity;  ///< Tells apart two findings with one cause, for their fingerprints.
  std::vector<std::string> notes;
  std::vector<Remedy> remedies;  ///< Best first.
  std::vector<Site> related;     ///< Other places that the remedies name.

  void note(std::string sentence);
  void advise(std::string sentence, std::vector<change::Any> changes = {});
};

/// As it reads in a sentence: `0.25`, `NaN`, `[8, 3]`. Whole numbers come in full, and others to about four
/// digits.
std::string text_of(double value);
std::string text_of(const Shape& shape);
inline std::string text_of(std::int64_t value) { return std::to_string(value); }
inline std::string text_of(std::string_view text) { return std::string(text); }
template <class T>
std::string text_of(const std::optional<T>& value) {
  return value ? text_of(*value) : std::string();
}

/// "512 bytes", "1.5 GiB"
std::string bytes_text(std::optional<std::int64_t> bytes);

template <class>
using AsText = const std::string&;

/// `pattern` with its parts filled in, or nothing if one of them is empty.
template <class... Parts>
std::string phrase(fmt::format_string<AsText<Parts>...> pattern, const Parts&... parts) {
  const auto fill = [&](const auto&... texts) {
    return (texts.empty() || ...) ? std::string() : fmt::vformat(pattern, fmt::make_format_args(texts...));
  };
  return fill(text_of(parts)...);
}

/// The first choice that is not empty.
std::string first_of(std::initializer_list<std::string> choices);

/// "a, b and c", or "a, b, c and 4 more".
template <class T>
std::string listing(const std::vector<T>& items, std::size_t most = 3) {
  const std::size_t shown = items.size() > most + 1 ? most : items.size();
  std::string text;
  for (std::size_t i = 0; i < shown; ++i) {
    if (i > 0) text += i + 1 == items.size() ? " and " : ", ";
    text += text_of(items[i]);
  }
  return shown == items.size() ? text : fmt::format("{} and {} more", text, items.size() - shown);
}

inline const Op& op_at(const Site& site) { return op_named(site.op); }
/// "`relu`", or `otherwise` if the op is not known.
std::string quoted_op(const Site& site, std::string_view otherwise = "an op");
/// "`relu` in net.act", or as much of that as is known.
std::string actor(const Site& site, std::string_view otherwise = "an op");
/// A dotted path reads as it is, and a plain variable is quoted: "net.head.weight", "`h`".
std::string quoted_tensor(const std::string& name);

}  // namespace culprit::probes
