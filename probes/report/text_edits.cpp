#include "probes/report/text_edits.h"

#include <dtl/dtl.hpp>

namespace culprit::probes {

std::vector<std::string_view> lines_with_ends(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
    text.remove_prefix(lines.back().size());
  }
  return lines;
}

std::vector<TextEdit> edits_between(std::string_view before, std::string_view after) {
  dtl::Diff<std::string_view> diff(lines_with_ends(before), lines_with_ends(after));
  diff.compose();
  std::vector<TextEdit> edits;
  int line = 1;
  bool editing = false;
  for (const auto& [text, change] : diff.getSes().getSequence()) {
    const bool changed = change.type != dtl::SES_COMMON;
    if (changed && !editing) edits.push_back({.line = line});
    if (changed) (change.type == dtl::SES_ADD ? edits.back().added : edits.back().removed) += text;
    if (change.type != dtl::SES_ADD) ++line;
    editing = changed;
  }
  return edits;
}

std::optional<int> line_after(std::span<const TextEdit> edits, const Site& site) {
  const auto count = [](std::string_view text) { return static_cast<int>(lines_with_ends(text).size()); };
  int line = site.line;
  for (const TextEdit& edit : edits) {
    if (edit.line > site.line || (!edit.file.empty() && edit.file != site.file)) continue;
    if (site.line < edit.line + count(edit.removed)) return std::nullopt;
    line += count(edit.added) - count(edit.removed);
  }
  return line;
}

}  // namespace culprit::probes
