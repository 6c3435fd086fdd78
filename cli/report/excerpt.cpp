#include "cli/report/excerpt.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "cli/report/printable.h"
#include "cli/report/repository.h"

namespace culprit::cli {

Excerpt excerpt_of(const probes::Site& site, int width) {
  const std::vector<std::string_view> lines = lines_of(site.source);
  const std::vector<std::string> characters = printable_characters(lines.empty() ? "" : lines.front());
  const auto text = [&](int from, int to) {
    return std::accumulate(characters.begin() + from, characters.begin() + to, std::string());
  };
  int first = 0, last = static_cast<int>(characters.size());
  while (first < last && characters[first] == " ") ++first;
  while (first < last && characters[last - 1] == " ") --last;

  const int begin = std::clamp(std::max(site.column, 1) - 1, first, last);
  int end = site.end_column > site.column && site.end_column > 0
                ? std::clamp(site.end_column - 1, begin, last)
                : last;
  end = std::min(end, begin + width);
  const int spare = std::max(width - (end - begin), 20);
  const int from = std::max(first, begin - std::max(spare / 2, spare - (last - end)));
  const int to = std::min(last, end + spare - (begin - from));
  return {(from > first ? "..." : "") + text(from, begin), text(begin, end),
          text(end, to) + (to < last ? "..." : "")};
}

std::string place_of(const probes::Site& site) {
  const std::string file = path_from_here(site.file);
  if (site.line <= 0) return file + (file.empty() || site.pointer.empty() ? "" : " at ") + site.pointer;
  if (file.starts_with("Cell In["))  // As IPython's tracebacks have it.
    return fmt::format("{}, line {}", file, site.line);
  return fmt::format("{}:{}", file, site.line) + (site.column > 0 ? fmt::format(":{}", site.column) : "");
}

std::string moment_of(const probes::Site& site) {
  std::string text = site.phase;
  const auto add = [&](std::string_view name, const std::optional<std::int64_t>& number) {
    if (number) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", name, *number);
  };
  add("epoch", site.epoch);
  add("step", site.step);
  add("replica", site.replica);
  add("rank", site.rank);
  return text;
}

}  // namespace culprit::cli
