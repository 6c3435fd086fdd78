#include "engine/data/records.h"

#include <csv.h>
#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <new>

#include "base/input_error.h"
#include "base/interrupt.h"

namespace culprit::engine {
namespace {

constexpr std::string_view kBlanks[] = {" ", "\t", "\u00A0"};

bool is_visible_ascii(char c) { return c > ' ' && c <= '~'; }

std::string_view trim(std::string_view text) {
  if (text.empty() || (is_visible_ascii(text.front()) && is_visible_ascii(text.back()))) return text;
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

[[noreturn]] void refuse_quote(const std::string& name, std::size_t line, std::string_view cause) {
  throw InputError(fmt::format("{} line {}: {}", name, line, cause),
                   "put the whole cell in quotes, and write each quote inside it twice");
}

/// A stray quote is harmless within a line. In a record of several lines it may have swallowed rows.
void check_quotes(const std::string& name, std::size_t line, std::string_view record, char delimiter) {
  csv_parser parser{};
  csv_init(&parser, CSV_STRICT);
  csv_set_delim(&parser, delimiter);
  csv_set_blk_size(&parser, record.size());
  csv_parse(&parser, record.data(), record.size(), nullptr, nullptr, nullptr);
  const bool has_stray_quote = csv_error(&parser) == CSV_EPARSE;
  csv_free(&parser);
  if (has_stray_quote) refuse_quote(name, line, "a stray quote joins it to the next line");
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
  const char* record_start = text.data();
  // Fed line by line, so that each record's line is known.
  for (; !text.empty(); ++number) {
    check_interrupt();
    for (const std::string_view part : {take_line(text), std::string_view("\n")}) {
      if (csv_parse(&parser, part.data(), part.size(), end_cell, end_record, &progress) != part.size())
        throw std::bad_alloc();
    }
    if (!progress.is_complete) continue;
    if (progress.record.line < number)
      check_quotes(name, progress.record.line, {record_start, text.data()}, delimiter);
    if (!visit(progress.record)) return;
    progress.is_complete = false;
    progress.record.cells.clear();
    progress.record.line = number + 1;
    record_start = text.data();
  }
  if (progress.record.line < number) refuse_quote(name, progress.record.line, "a quote is never closed");
}

}  // namespace culprit::engine
