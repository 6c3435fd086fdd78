#include "probes/repair/edit.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <sstream>

namespace culprit::probes::repair {
namespace {

using engine::Json;

constexpr std::string_view kSpaces = " \t";

std::string indent_of(const std::string& line) { return line.substr(0, line.find_first_not_of(kSpaces)); }

/// Indents every line but the first.
std::string indented(std::string_view code, const std::string& indent) {
  std::string text;
  for (const char letter : code) text += letter == '\n' ? '\n' + indent : std::string(1, letter);
  return text;
}

Json lines_of(const std::string& text) {
  Json lines = Json::array();
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

Json change(const char* op, const std::string& path, Json value) {
  return {{"op", op}, {"path", path}, {"value", std::move(value)}};
}

/// Names single lines where it can. A block that grows or shrinks is replaced whole.
void add_changes(const Json& document, const std::string& path, const Json& value, Json& patch) {
  const Json old = document.value(Json::json_pointer(path), Json());
  if (old.is_array() && old.size() == value.size()) {
    for (Json& line : Json::diff(old, value, path)) patch.push_back(std::move(line));
  } else {
    patch.push_back(change(old.is_null() ? "add" : "replace", path, value));
  }
}

}  // namespace

Edit& Edit::replace(Span span, std::string code) {
  splices_.emplace_back(span, std::move(code));
  return *this;
}

Edit& Edit::append(const Expr& expr, std::string_view suffix) {
  const Span span = source_.grouped(expr);
  if (is_primary(expr) || span.begin != Span(expr).begin) return replace(span.finish(), std::string(suffix));
  return replace(span.start(), "(").replace(span.finish(), fmt::format("){}", suffix));
}

Edit& Edit::unwrap(const Expr& outer, const Expr& inner) {
  const std::string text = source_.text(inner);
  const bool stands_alone = source_.parent(outer) == nullptr && text.find('\n') == std::string::npos;
  return replace(outer, stands_alone ? text : source_.operand(inner));
}

Edit& Edit::rename(const Operation& call, std::string name) {
  const Span callee(*call.call->callee);
  return replace({callee.snippet, callee.end - static_cast<int>(call.name.size()), callee.end},
                 std::move(name));
}

Edit& Edit::replace_method(const Operation& call, std::string code) {
  const Span whole(*call.expr);
  return replace({whole.snippet, source_.grouped(*call.input()).end, whole.end}, std::move(code));
}

Edit& Edit::set_argument(const Operation& call, std::string_view keyword, const std::string& value,
                         std::optional<std::size_t> place) {
  if (const Expr* given = call.argument(keyword, place)) return replace(*given, value);
  const auto& [callee, arguments, keywords] = *call.call;
  const std::string argument = fmt::format("{}={}", keyword, value);
  if (arguments.empty() && keywords.empty()) {
    const Span whole(*call.expr);
    return replace({whole.snippet, whole.end - 1, whole.end - 1}, argument);
  }
  const Expr& last = keywords.empty() ? *arguments.back() : *keywords.back().second;
  return replace(source_.grouped(last).finish(), ", " + argument);
}

Edit& Edit::remove_argument(const Expr& argument) {
  const Span span = source_.grouped(argument);
  const std::string& text = source_.snippet_of(span).text;
  const int mark = static_cast<int>(text.find_last_of(",(", span.begin - 1));
  if (text[mark] == ',') return replace({span.snippet, mark, span.end}, "");
  return replace({span.snippet, mark + 1, static_cast<int>(text.find_first_not_of(", ", span.end))}, "");
}

std::string Edit::text_before(Span span) const {
  const std::string before = source_.text({span.snippet, 0, span.begin});
  return before.substr(before.rfind('\n') + 1);
}

bool Edit::begins_line(const Stmt& statement) const {
  return text_before(statement).find_first_not_of(kSpaces) == std::string::npos;
}

std::optional<Span> Edit::line_end(const Stmt& statement) const {
  const Span span(statement);
  const std::string text = source_.snippet_of(span).text + '\n';
  const std::size_t next = text.find_first_not_of(" \t;", span.end);
  if (text[next] != '\n' && text[next] != '#') return std::nullopt;
  const int end = static_cast<int>(text.find('\n', next));
  return Span(span.snippet, end, end);
}

Edit& Edit::insert_before(const Stmt& statement, std::string_view code) {
  const Span start = Span(statement).start();
  if (!begins_line(statement)) return replace(start, fmt::format("{}; ", code));
  return replace(start, indented(fmt::format("{}\n", code), text_before(statement)));
}

Edit& Edit::insert_after(const Stmt& statement, std::string_view code) {
  const std::optional<Span> end = line_end(statement);
  if (!begins_line(statement) || !end) return replace(Span(statement).finish(), fmt::format("; {}", code));
  return replace(*end, indented(fmt::format("\n{}", code), text_before(statement)));
}

Edit& Edit::add_first_line(const Snippet& block, std::string_view code) {
  return block.block.empty() ? add_line(block, code) : insert_before(block.block.front(), code);
}

Edit& Edit::add_line(const Snippet& block, std::string_view code) {
  const int end = static_cast<int>(block.text.size());
  return replace({block.index, end, end}, fmt::format("\n{}", code));
}

Edit& Edit::remove(const Stmt& statement) {
  const auto around = source_.statements_around(statement);
  const auto is_alone_in = [&](const ast::Block* block) {
    return block->size() == 1 && &block->front() == &statement;
  };
  const bool alone =
      around.size() > 1 && std::ranges::any_of(blocks_of(*around[around.size() - 2]), is_alone_in);
  const std::optional<Span> end = line_end(statement);
  if (alone || !begins_line(statement) || !end) return replace(statement, "pass");
  // With the line break before it, so that lines can still be added after it.
  const int begin = Span(statement).begin - static_cast<int>(text_before(statement).size());
  return replace({end->snippet, std::max(begin - 1, 0), end->end}, "");
}

Edit& Edit::wrap(const Stmt& statement, std::string_view header) {
  // No block can open after the colon of `if x: y`, so there the whole statement goes under the header.
  auto around = source_.statements_around(statement);
  const auto follows_colon = [&](const Stmt& inner) {
    return Span(inner).begin - text_before(inner).size() <= Span(*around[around.size() - 2]).begin ||
           text_before(inner).find("else:") != std::string::npos || source_.text(inner).starts_with("elif");
  };
  while (around.size() > 1 && follows_colon(*around.back())) around.pop_back();
  const Stmt& whole = *around.back();
  const std::string indent = indent_of(text_before(whole)), step = indent.starts_with('\t') ? "\t" : "    ";
  return replace(whole, fmt::format("{}{}\n{}{}{}", begins_line(whole) ? "" : '\n' + indent, header, indent,
                                    step, indented(source_.text(whole), step)));
}

Edit& Edit::set_flag(std::string pointer, bool value) {
  flags_.emplace_back(std::move(pointer), value);
  return *this;
}

Edit& Edit::remove_entry(std::string pointer) {
  removed_.push_back(std::move(pointer));
  return *this;
}

std::string Edit::new_text(const Snippet& snippet) const {
  auto splices = splices_;
  std::erase_if(splices, [&](const auto& splice) { return splice.first.snippet != snippet.index; });
  std::ranges::stable_sort(
      splices, {}, [](const auto& splice) { return std::pair(splice.first.begin, splice.first.end); });
  std::string text;
  int done = 0;
  for (const auto& [span, code] : splices) {
    if (span.begin < done) continue;
    text += snippet.text.substr(done, span.begin - done) + code;
    done = span.end;
  }
  text += snippet.text.substr(done);
  // Left by adding to an empty block, or by removing the first line.
  return text.starts_with('\n') && !snippet.text.starts_with('\n') ? text.substr(1) : text;
}

Json Edit::patch() const {
  Json patch = Json::array();
  Json loop = source_.config().standard_loop ? source_.document() : Json();
  for (const Snippet& snippet : source_.snippets()) {
    const std::string text = new_text(snippet);
    if (text == snippet.text) continue;
    const Json value = snippet.is_block ? lines_of(text) : Json(text);
    if (!loop.is_null() && snippet.owner.empty()) {
      loop[Json::json_pointer(snippet.pointer)] = value;
    } else {
      add_changes(source_.document(), snippet.pointer, value, patch);
    }
  }
  if (!loop.is_null() && loop != source_.document())
    patch.push_back(change("add", "/phases", loop["phases"]));
  for (const auto& [pointer, value] : flags_) add_changes(source_.document(), pointer, value, patch);
  for (const std::string& pointer : removed_) patch.push_back({{"op", "remove"}, {"path", pointer}});
  return patch;
}

}  // namespace culprit::probes::repair
