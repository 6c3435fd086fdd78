#include "probes/rules/wording.h"

#include <algorithm>
#include <cctype>

namespace culprit::probes::rules {
namespace {

std::string written_op(const Site& site) {
  constexpr std::string_view kAten = "aten::";
  return site.op.substr(site.op.starts_with(kAten) ? kAten.size() : 0);
}

}  // namespace

void Wording::note(std::string sentence) {
  if (!sentence.empty()) notes.push_back(std::move(sentence));
}

void Wording::advise(std::string sentence) {
  if (!sentence.empty()) advice.push_back(std::move(sentence));
}

std::string first_of(std::initializer_list<std::string> choices) {
  const auto* found = std::ranges::find_if_not(choices, &std::string::empty);
  return found == choices.end() ? std::string() : *found;
}

std::string listing(std::span<const Fact> items, std::size_t most) {
  const std::size_t shown = items.size() > most + 1 ? most : items.size();
  std::string text;
  for (std::size_t i = 0; i < shown; ++i) {
    if (i > 0) text += i + 1 == items.size() ? " and " : ", ";
    text += items[i].text();
  }
  return shown == items.size() ? text : fmt::format("{} and {} more", text, items.size() - shown);
}

std::string base_op(const Site& site) {
  std::string op = written_op(site);
  op.erase(std::min(op.find("Backward"), op.size()));
  for (char& letter : op) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  op.erase(op.find_last_not_of('_') + 1);
  return op.erase(0, op.find_first_not_of('_'));
}

bool op_is(const Site& site, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, base_op(site)) != names.end();
}

bool op_mentions(const Site& site, std::initializer_list<std::string_view> words) {
  const std::string op = base_op(site);
  return std::ranges::any_of(words, [&](auto word) { return op.find(word) != std::string::npos; });
}

std::string op_of(const Site& site, std::string_view otherwise) {
  return first_of({phrase("`{}`", written_op(site)), std::string(otherwise)});
}

std::string actor(const Site& site, std::string_view otherwise) {
  if (site.op.empty()) return first_of({site.module, std::string(otherwise)});
  return op_of(site) + phrase(" in {}", site.module);
}

std::string tensor_name(Fact name) {
  return name.text().find_first_of(". ") == std::string::npos ? phrase("`{}`", name) : name.text();
}

std::string sample_of(Fact evidence) {
  if (!evidence["sample"].number()) return {};
  return "sample " + evidence["sample"].text() + phrase(" of the {} split", evidence["split"]) +
         phrase(" ({})", evidence["location"]);
}

std::string position_of(Fact evidence) {
  return evidence["position"].items().empty() ? "" : "at " + evidence["position"].text();
}

std::string resize_advice(Fact layer) {
  const std::string name = first_of({layer["module"].text(), phrase("the {}", layer["type"])});
  const std::string change = phrase("set {}={} on {}", layer["argument"], layer["needed"], name);
  return change.empty() ? change : change + phrase(" (it is {} now)", layer["size"]);
}

}  // namespace culprit::probes::rules
