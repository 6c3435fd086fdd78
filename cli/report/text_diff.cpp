#include "cli/report/text_diff.h"

#include <fmt/core.h>

#include "cli/report/printable.h"
#include "cli/report/repository.h"

namespace culprit::cli {
namespace {

using Lines = std::vector<std::string_view>;
using probes::lines_with_ends;

/// An empty range is named by the line before it.
std::string hunk_range(int start, int lines) {
  return fmt::format("{},{}", lines == 0 ? start - 1 : start, lines);
}

struct Hunk {
  int old_start = 0, new_start = 0, old_lines = 0, new_lines = 0;
  std::string body;

  void add(char sign, std::string_view line) {
    body += fmt::format("{}{}{}", sign, line, line.ends_with('\n') ? "" : "\n\\ No newline at end of file\n");
    old_lines += sign == '+' ? 0 : 1;
    new_lines += sign == '-' ? 0 : 1;
  }

  /// Adds unchanged lines up to, and without, line `end`.
  void keep_until(int end, const Lines& lines) {
    while (old_start + old_lines < std::min<int>(end, lines.size() + 1))
      add(' ', lines[old_start + old_lines - 1]);
  }
};

}  // namespace

std::string unified_diff(const std::string& file, std::string_view before,
                         std::span<const probes::TextEdit> edits, int context) {
  const Lines lines = lines_with_ends(before);
  std::string diff = fmt::format("--- {0}\n+++ {0}\n", file);
  int shift = 0;
  for (auto edit = edits.begin(); edit != edits.end();) {
    Hunk hunk{.old_start = std::max(edit->line - context, 1)};
    hunk.new_start = hunk.old_start + shift;
    for (; edit != edits.end() && edit->line <= hunk.old_start + hunk.old_lines + 2 * context; ++edit) {
      hunk.keep_until(edit->line, lines);
      for (const std::string_view line : lines_with_ends(edit->removed)) hunk.add('-', line);
      for (const std::string_view line : lines_with_ends(edit->added)) hunk.add('+', line);
    }
    hunk.keep_until(hunk.old_start + hunk.old_lines + context, lines);
    shift += hunk.new_lines - hunk.old_lines;
    diff += fmt::format("@@ -{} +{} @@\n{}", hunk_range(hunk.old_start, hunk.old_lines),
                        hunk_range(hunk.new_start, hunk.new_lines), hunk.body);
  }
  return diff;
}

std::string unified_diff(const probes::Fix& fix, int context) {
  std::string diff;
  for (const auto& [path, text] : fix.files) {
    std::string name = printable(path_from_here(path));
    if (name.find(' ') != name.npos) name += '\t';  // Or `patch` would end the name at the space.
    diff += unified_diff(name, text.before, probes::edits_between(text.before, text.after), context);
  }
  return diff;
}

}  // namespace culprit::cli
