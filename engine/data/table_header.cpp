#include "engine/data/table_header.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "base/input_error.h"
#include "base/utf8.h"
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

/// Finds the cells of a line by name, in constant time. The line must outlive it.
class NameIndex {
 public:
  explicit NameIndex(const Record& record) {
    for (std::size_t i = 0; i < record.cells.size(); ++i) {
      exact_[record.cells[i]].push_back(i);
      loose_[lower_case(record.cells[i])].push_back(i);
    }
  }

  /// The cells that have this name or, failing that, have it in other capitals.
  std::span<const std::size_t> find(std::string_view name) const {
    if (const auto found = exact_.find(name); found != exact_.end()) return found->second;
    if (const auto found = loose_.find(lower_case(name)); found != loose_.end()) return found->second;
    return {};
  }

 private:
  std::unordered_map<std::string_view, std::vector<std::size_t>> exact_;
  std::unordered_map<std::string, std::vector<std::size_t>> loose_;
};

/// The cells that bear the names of a range's two ends. A single name is both ends.
struct ColumnRange {
  std::span<const std::size_t> first, last;
};

std::optional<ColumnRange> find_range(const NameIndex& names, std::string_view wanted) {
  ColumnRange range{names.find(wanted), names.find(wanted)};
  if (const std::size_t colon = wanted.find(':'); range.first.empty() && colon != wanted.npos)
    range = {names.find(wanted.substr(0, colon)), names.find(wanted.substr(colon + 1))};
  if (range.first.empty() || range.last.empty() || range.first.front() > range.last.back())
    return std::nullopt;
  return range;
}

/// The cells of all the wanted columns, or none if the line lacks one of them.
std::vector<std::size_t> pick(const std::string& name, const Record& line,
                              const std::vector<std::string>& wanted) {
  const NameIndex names(line);
  std::vector<ColumnRange> ranges;
  for (const std::string& column : wanted) {
    const std::optional<ColumnRange> range = find_range(names, column);
    if (!range) return {};
    ranges.push_back(*range);
  }
  std::vector<std::size_t> picked;
  for (const auto& [first, last] : ranges) {
    for (const std::span<const std::size_t> cells : {first, last}) {
      if (cells.size() == 1) continue;
      throw InputError(
          fmt::format("{} line {}: two columns are named `{}`", name, line.line, line.cells[cells[0]]),
          "rename one of them");
    }
    for (std::size_t i = first[0]; i <= last[0]; ++i) picked.push_back(i);
  }
  return picked;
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

/// Excel's plain CSV is in a code page, whose accents are single bytes.
bool is_not_utf8(const std::string& cell) {
  for (std::size_t i = 0; i < cell.size(); ++i) {
    if (static_cast<unsigned char>(cell[i]) >= 0xC0 && starts_character(cell[i + 1])) return true;
  }
  return false;
}

/// Explains a selection that no line holds, by the line that looks most like a header.
[[noreturn]] void refuse(const std::string& name, const std::vector<TableHeader>& lines,
                         const std::vector<std::string>& wanted) {
  const std::unordered_set<std::string_view> wanted_names(wanted.begin(), wanted.end());
  const auto likeness = [&](const TableHeader& line) {
    const std::vector<std::string>& cells = line.record.cells;
    const auto is_wanted = [&](const std::string& cell) { return wanted_names.contains(cell); };
    const auto is_text = [](const std::string& cell) {
      return !read_number(cell).with_point && !read_number(cell).with_comma;
    };
    return std::pair(std::ranges::count_if(cells, is_wanted), std::ranges::count_if(cells, is_text));
  };
  const TableHeader* best = nullptr;
  std::pair<std::ptrdiff_t, std::ptrdiff_t> best_likeness;
  for (const TableHeader& line : lines) {
    if (const auto score = likeness(line); score > best_likeness) {
      best = &line;
      best_likeness = score;
    }
  }
  if (best == nullptr) {
    throw InputError(fmt::format("{} has no header", name), "add a first line that names the columns");
  }
  const std::vector<std::string>& cells = best->record.cells;
  const NameIndex names(best->record);
  for (const std::string& column : wanted) {
    if (find_range(names, column)) continue;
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
    line.picked = pick(name, line.record, wanted);
    if (!line.picked.empty()) return std::move(line);
  }
  refuse(name, lines, wanted);
}

}  // namespace culprit::engine
