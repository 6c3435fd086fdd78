// What a rule is given and gives back, and the pieces that its sentences are built from.
// Any fact may be missing, so a piece that lacks one is empty, and an empty sentence is left out.
#pragma once

#include <fmt/core.h>

#include <initializer_list>
#include <span>

#include "probes/rules/fact.h"
#include "probes/severity.h"
#include "probes/site.h"

namespace culprit::probes::rules {

struct Facts {
  const Site& cause;
  const Site& symptom;
  Fact evidence;
};

struct Wording {
  Severity severity = Severity::Error;
  std::string message;
  std::string cause_label, symptom_label;
  std::string chain_label;  ///< For the sites between them. Each is named after its op if this is empty.
  std::string identity;     ///< Tells apart two findings with one cause, for their fingerprints.
  bool shows_layer =
      false;  ///< Whether the advice is to edit the evidence's `layer`, which is then shown too.
  std::vector<std::string> notes;
  std::vector<std::string> advice;  ///< Best first.

  void note(std::string sentence);
  void advise(std::string sentence);
};

template <class>
using AsText = const std::string&;

/// `pattern` with its parts filled in, or nothing if one of them is empty.
template <class... Parts>
std::string phrase(fmt::format_string<AsText<Parts>...> pattern, const Parts&... parts) {
  const auto fill = [&](const auto&... texts) {
    return (texts.empty() || ...) ? std::string() : fmt::vformat(pattern, fmt::make_format_args(texts...));
  };
  return fill(std::string(parts)...);
}

/// The first choice that is not empty.
std::string first_of(std::initializer_list<std::string> choices);

/// "a, b and c", or "a, b, c and 4 more".
std::string listing(std::span<const Fact> items, std::size_t most = 3);

/// The site's op without its namespace, in-place mark or "Backward0", in lower case.
std::string base_op(const Site& site);
bool op_is(const Site& site, std::initializer_list<std::string_view> names);
bool op_mentions(const Site& site, std::initializer_list<std::string_view> words);

/// "`relu`", or `otherwise` if the op is not known.
std::string op_of(const Site& site, std::string_view otherwise = "an op");
/// "`relu` in net.act", or as much of that as is known.
std::string actor(const Site& site, std::string_view otherwise = "an op");

/// A dotted path reads as it is, and a plain variable is quoted: "net.head.weight", "`h`".
std::string tensor_name(Fact name);

/// "sample 37 of the train split (labels.csv:39)"
std::string sample_of(Fact evidence);
/// "at [6, 3]"; nothing for a sample that is one value.
std::string position_of(Fact evidence);
/// "set out_features=5 on model.2 (it is 4 now)"
std::string resize_advice(Fact layer);

}  // namespace culprit::probes::rules
