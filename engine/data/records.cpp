#include "engine/data/records.h"

#include <csv.h>
#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <new>

#include "engine/config/input_error.h"

namespace culprit::engine {
namespace {

constexpr std::string_view kBlanks[] = {" ", "\t", "\u00A0"};

std::string_view trim(std::string_view text) {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : kBlanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

struct Progress {
  Record record;
  bool is_complete = false;
};

void end_cell(void* text, std::size_t size, void* progress) {
  static_cast<Progress*>(progress)->record.cells.emplace_back(trim({static_cast<char*>(text), size}));
}

void end_record(int /*terminator*/, void* progress) { static_cast<Progress*>(progress)->is_complete = true; }

/// Splits off one line, without its end: LF, CRLF, a lone CR, or the CRCRLF of Python's csv on Windows.
std::string_view take_line(std::string_view& text) {
  const auto end = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; });
  const std::string_view line(text.begin(), end);
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\r\n") ? 3 : text.starts_with("\r\n") ? 2 : text.empty() ? 0 : 1);
  return line;
}

}  // namespace

std::size_t Record::width() const {
  std::size_t count = cells.size();
  while (count > 0 && cells[count - 1].empty()) --count;
  return count;
}

void for_each_record(const std::string& name, std::string_view text, char delimiter,
                     const std::function<bool(const Record&)>& visit) {
  csv_parser parser{};
  csv_init(&parser, CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> release(&parser, csv_free);
  csv_set_delim(&parser, delimiter);
  csv_set_blk_size(&parser, 1 << 20);

  Progress progress{{.line = 1}};
  std::size_t number = 1;
  // Fed line by line, so that each record's line is known.
  for (; !text.empty(); ++number) {
    for (const std::string_view part : {take_line(text), std::string_view("\n")}) {
      if (csv_parse(&parser, part.data(), part.size(), end_cell, end_record, &progress) != part.size())
        throw std::bad_alloc();
    }
    if (!progress.is_complete) continue;
    if (!visit(progress.record)) return;
    progress.is_complete = false;
    progress.record.cells.clear();
    progress.record.line = number + 1;
  }
  if (progress.record.line < number) {
    throw InputError(fmt::format("{} line {}: a quote is never closed", name, progress.record.line),
                     "close it, and write a quote inside a quoted cell twice");
  }
}

}  // namespace culprit::engine
