#include "engine/data/table_header.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/config/input_error.h"
#include "engine/config/utf8.h"
#include "engine/data/number_format.h"
#include "engine/data/text.h"

namespace culprit::engine {
namespace {

constexpr std::size_t kMostTitleLines = 100;
constexpr std::size_t kLongestHeader = std::size_t{4} << 20;

/// The first records under each delimiter, the widest first.
std::vector<TableHeader> candidates(const std::string& name, std::string_view text) {
  std::vector<TableHeader> found;
  for (const char delimiter : {',', ';', '\t', '|'}) {
    try {
      for_each_record(name, text.substr(0, kLongestHeader), delimiter, [&](const Record& record) {
        if (record.width() > 0) found.push_back({delimiter, record});
        return record.line < kMostTitleLines;
      });
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch)
      // Quotes need not pair up under the wrong delimiter. Under the right one, reading the rows says so.
    }
  }
  std::ranges::stable_sort(found, std::greater(),
                           [](const TableHeader& header) { return header.record.width(); });
  return found;
}

/// The cells that have this name or, failing that, have it in other capitals.
std::vector<std::size_t> cells_named(const Record& record, std::string_view name) {
  std::vector<std::size_t> exact, loose;
  for (std::size_t i = 0; i < record.cells.size(); ++i) {
    const std::string& cell = record.cells[i];
    if (cell.size() == name.size() && lower_case(cell) == lower_case(name))
      (cell == name ? exact : loose).push_back(i);
  }
  return exact.empty() ? loose : exact;
}

/// Appends the column of this name, or those of this range.
bool pick(TableHeader& header, std::string_view wanted) {
  std::vector<std::size_t> first = cells_named(header.record, wanted), last = first;
  if (const std::size_t colon = wanted.find(':'); first.empty() && colon != wanted.npos) {
    first = cells_named(header.record, wanted.substr(0, colon));
    last = cells_named(header.record, wanted.substr(colon + 1));
  }
  if (first.empty() || last.empty() || first[0] > last[0]) return false;
  for (std::size_t i = first[0]; i <= last[0]; ++i) header.picked.push_back(i);
  return true;
}

/// Quotes work as in the file, for a name with a comma in it.
std::vector<std::string> split_selection(const std::string& name, std::string_view selection) {
  std::vector<std::string> names;
  for_each_record(name, selection, ',', [&](const Record& record) {
    names.assign(record.cells.begin(), record.cells.begin() + static_cast<std::ptrdiff_t>(record.width()));
    return false;
  });
  return names;
}

void refuse_repeats(const std::string& name, const TableHeader& header,
                    const std::vector<std::string>& wanted) {
  for (const std::string& column : wanted) {
    if (cells_named(header.record, column).size() < 2) continue;
    throw InputError(fmt::format("{} line {}: two columns are named `{}`", name, header.record.line, column),
                     "rename one of them");
  }
}

/// Excel's plain CSV is in a code page, whose accents are single bytes.
bool is_not_utf8(const std::string& cell) {
  for (std::size_t i = 0; i < cell.size(); ++i) {
    if (static_cast<unsigned char>(cell[i]) >= 0xC0 && starts_character(cell[i + 1])) return true;
  }
  return false;
}

/// Explains a selection that no line holds, by the line that looks most like a header.
[[noreturn]] void refuse(const std::string& name, std::vector<TableHeader> lines,
                         const std::vector<std::string>& wanted) {
  const auto likeness = [&](const TableHeader& line) {
    const std::vector<std::string>& cells = line.record.cells;
    const auto is_wanted = [&](const std::string& cell) { return std::ranges::count(wanted, cell) != 0; };
    const auto is_text = [](const std::string& cell) {
      return !read_number(cell).with_point && !read_number(cell).with_comma;
    };
    return std::pair(std::ranges::count_if(cells, is_wanted), std::ranges::count_if(cells, is_text));
  };
  const auto best = std::ranges::max_element(lines, {}, likeness);
  if (best == lines.end() || likeness(*best).first + likeness(*best).second == 0) {
    throw InputError(fmt::format("{} has no header", name), "add a first line that names the columns");
  }
  const std::vector<std::string>& cells = best->record.cells;
  for (const std::string& column : wanted) {
    if (pick(*best, column)) continue;
    throw InputError(
        fmt::format("{} has no column `{}` in its header, on line {}", name, column, best->record.line),
        std::ranges::any_of(cells, is_not_utf8) ? "its header is not UTF-8: save it as CSV UTF-8"
                                                : suggest_or_list(column, cells));
  }
  throw InputError(fmt::format("{} is a table: name its columns after a `#`", name),
                   suggest_or_list({}, cells));
}

}  // namespace

TableHeader find_header(const std::string& name, std::string_view text, std::string_view selection) {
  const std::vector<std::string> wanted = split_selection(name, selection);
  std::vector<TableHeader> lines = candidates(name, text);
  for (TableHeader& line : lines) {
    if (wanted.empty() ||
        !std::ranges::all_of(wanted, [&](const std::string& column) { return pick(line, column); }))
      continue;
    refuse_repeats(name, line, wanted);
    return std::move(line);
  }
  refuse(name, std::move(lines), wanted);
}

}  // namespace culprit::engine
