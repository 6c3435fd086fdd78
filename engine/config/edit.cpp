#include "engine/config/edit.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <map>
#include <stdexcept>

#include "engine/config/json_source.h"

namespace culprit::engine {
namespace {

constexpr std::string_view kSpaces = " \t";

/// An object's member starts at its key.
std::size_t begin_of(const JsonSpan& entry) { return entry.key.value_or(entry.value).begin; }

/// Edits the text, and reads it again after each change so that every span is current. A fix may replace
/// hundreds of strings, so those wait, and are written together.
class Editor {
 public:
  explicit Editor(const Config& config)
      : text_(config.text),
        source_{config.document, config.spans},
        line_end_(text_.find("\r\n") != std::string::npos ? "\r\n" : "\n") {}

  const std::string& text() {
    write_strings();
    return text_;
  }

  void add(const std::string& path, const Json& value) {
    write_strings();
    const auto [parent, key] = split(path);
    if (parent.is_object() && parent.find(key)) return replace(path, value);
    const std::size_t count = parent.span().children.size();
    std::size_t index = count;
    if (!parent.is_object() && key != "-") {
      const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), index);
      if (error != std::errc() || *end != '\0' || index > count) refuse(path);
    }
    insert(parent.span(), index, parent.is_object() ? Json(key).dump() + ": " : "", value);
    source_ = read_json(text_);
  }

  void remove(const std::string& path) {
    write_strings();
    const JsonSpan& entry = at(path).span();
    const std::vector<JsonSpan>& siblings = split(path).first.span().children;
    if (&entry != &siblings.back()) {
      const std::size_t comma = skip_json_blanks(text_, entry.value.end);
      text_.erase(comma, 1);
      erase(begin_of(entry), entry.value.end);
    } else {
      erase(begin_of(entry), entry.value.end);
      if (siblings.size() > 1) remove_comma_after(siblings[siblings.size() - 2]);
    }
    source_ = read_json(text_);
  }

  void replace(const std::string& path, const Json& value) {
    if (const JsonEntry entry = at(path); entry.value().is_string() && value.is_string()) {
      const TextRange range = entry.span().value;
      strings_.erase(range.begin);
      if (entry.value() != value) strings_[range.begin] = {range.end, value.dump()};
      return;
    }
    write_strings();
    const JsonEntry entry = at(path);
    if (entry.value() == value && entry.value().type() == value.type()) return;
    if (!entry.value().empty() && entry.value().type() == value.type()) {
      if (value.is_array()) return replace_items(path, Json(entry.value()), value);
      if (value.is_object()) return replace_members(path, Json(entry.value()), value);
    }
    const TextRange range = entry.span().value;
    text_.replace(range.begin, range.end - range.begin, format(value, indent_before(begin_of(entry.span()))));
    source_ = read_json(text_);
  }

 private:
  struct NewString {
    std::size_t old_end;
    std::string text;
  };

  void write_strings() {
    if (strings_.empty()) return;
    std::string text;
    std::size_t copied = 0;
    for (const auto& [begin, string] : strings_) {
      text.append(text_, copied, begin - copied).append(string.text);
      copied = string.old_end;
    }
    text_ = text.append(text_, copied);
    strings_.clear();
    source_ = read_json(text_);
  }

  [[noreturn]] static void refuse(const std::string& path) {
    throw std::invalid_argument(fmt::format("the patch names {}, for which the config has no place", path));
  }

  JsonEntry at(const std::string& path) const {
    JsonEntry entry = JsonEntry(text_, *source_.document, *source_.spans).nearest(path);
    if (entry.pointer() != path) refuse(path);
    return entry;
  }

  std::pair<JsonEntry, std::string> split(const std::string& path) const {
    if (!path.starts_with('/')) refuse(path);
    const JsonEntry parent = at(path.substr(0, path.rfind('/')));
    if (!parent.value().is_structured()) refuse(path);
    return {parent, Json::json_pointer(path).back()};
  }

  /// Touches only the items that differ, so that the others keep their comments.
  void replace_items(const std::string& path, const Json& old, const Json& wanted) {
    std::size_t first = 0, old_end = old.size(), wanted_end = wanted.size();
    while (first < std::min(old_end, wanted_end) && old[first] == wanted[first]) ++first;
    for (; first < std::min(old_end, wanted_end) && old[old_end - 1] == wanted[wanted_end - 1]; --old_end)
      --wanted_end;
    const auto item = [&](std::size_t index) { return fmt::format("{}/{}", path, index); };
    for (std::size_t i = first; i < wanted_end; ++i)
      i < old_end ? replace(item(i), wanted[i]) : add(item(i), wanted[i]);
    for (std::size_t i = wanted_end; i < old_end; ++i) remove(item(wanted_end));
  }

  void replace_members(const std::string& path, const Json& old, const Json& wanted) {
    const auto member = [&](const std::string& key) { return (Json::json_pointer(path) / key).to_string(); };
    for (auto entry = wanted.begin(); entry != wanted.end(); ++entry) add(member(entry.key()), *entry);
    for (auto entry = old.begin(); entry != old.end(); ++entry) {
      if (!wanted.contains(entry.key())) remove(member(entry.key()));
    }
  }

  /// The line's indentation, if nothing else comes before `at`.
  std::optional<std::string> indent_before(std::size_t at) const {
    const std::size_t before = at == 0 ? std::string::npos : text_.find_last_not_of(kSpaces, at - 1);
    if (before == std::string::npos || text_[before] != '\n') return std::nullopt;
    return text_.substr(before + 1, at - before - 1);
  }

  /// Where the line ends if only a comment follows `at`, and otherwise `at`.
  std::size_t after_comment(std::size_t at) const {
    const std::size_t end = std::min(text_.find_first_of("\r\n", at), text_.size());
    return skip_json_blanks(std::string_view(text_).substr(0, end), at) == end ? end : at;
  }

  /// Over several lines if the entry has a line of its own.
  std::string format(const Json& value, const std::optional<std::string>& indent) const {
    const std::vector<JsonSpan>& top = source_.spans->children;
    const std::string step = top.empty() ? "" : indent_before(begin_of(top[0])).value_or("");
    if (!indent || step.empty()) return value.dump();
    std::string text;
    for (const char c : value.dump(static_cast<int>(step.size()), step[0])) {
      text += c == '\n' ? line_end_ + *indent : std::string(1, c);
    }
    return text;
  }

  void insert(const JsonSpan& parent, std::size_t index, const std::string& key, const Json& value) {
    const std::vector<JsonSpan>& siblings = parent.children;
    std::size_t at = parent.value.begin + 1;
    if (siblings.empty()) {
      text_.insert(at, key + value.dump());
      return;
    }
    const bool is_last = index == siblings.size();
    const auto indent = indent_before(begin_of(siblings[is_last ? index - 1 : index]));
    const std::string entry = key + format(value, indent) + (is_last ? "" : ",");
    if (is_last) text_.insert(siblings.back().value.end, ",");
    if (index > 0) at = skip_json_blanks(text_, siblings[index - 1].value.end) + 1;
    if (indent) {
      text_.insert(after_comment(at), line_end_ + *indent + entry);
    } else {
      text_.insert(at, index > 0 ? " " + entry : entry + " ");
    }
  }

  /// Takes the spaces that follow too, and the line if that leaves it empty.
  void erase(std::size_t begin, std::size_t end) {
    end = text_.find_first_not_of(kSpaces, end);
    if (text_[end] == '\r' || text_[end] == '\n') {
      if (const auto indent = indent_before(begin)) {
        begin -= indent->size();
        end += text_.compare(end, 2, "\r\n") == 0 ? 2 : 1;
      } else {
        begin = text_.find_last_not_of(kSpaces, begin - 1) + 1;
      }
    }
    text_.erase(begin, end - begin);
  }

  void remove_comma_after(const JsonSpan& entry) {
    const std::size_t comma = skip_json_blanks(text_, entry.value.end);
    const std::size_t next = text_.find_first_not_of(kSpaces, comma + 1);
    text_.erase(comma, text_[next] == '/' ? 1 : next - comma);
  }

  std::string text_;
  JsonSource source_;
  std::string line_end_;
  std::map<std::size_t, NewString> strings_;  ///< By where the old one begins.
};

}  // namespace

std::string apply_patch_to_text(const Config& config, const Json& patch) {
  Editor editor(config);
  for (const Json& change : patch) {
    const std::string op = change.at("op"), path = change.at("path");
    if (op == "add") {
      editor.add(path, change.at("value"));
    } else if (op == "remove") {
      editor.remove(path);
    } else if (op == "replace") {
      editor.replace(path, change.at("value"));
    } else {
      throw std::invalid_argument(fmt::format("a patch cannot `{}`", op));
    }
  }
  return editor.text();
}

}  // namespace culprit::engine
