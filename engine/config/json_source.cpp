#include "engine/config/json_source.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_map>

#include "base/input_error.h"
#include "base/utf8.h"

namespace culprit::engine {
namespace {

constexpr std::size_t kMaxJsonDepth = 64;

/// Shows how far nlohmann's parser has read, which its events do not say.
struct SharedCursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  const char** at;

  const char& operator*() const { return **at; }
  SharedCursor& operator++() {
    ++*at;
    return *this;
  }
  bool operator==(const SharedCursor& other) const { return *at == *other.at; }
};

/// Builds the document and its spans from the parser's events.
class Builder {
 public:
  explicit Builder(std::string_view text) : text_(text), cursor_(text.data()) {
    if (text.starts_with(kByteOrderMark)) last_ = {kByteOrderMark.size(), kByteOrderMark.size(), 1, 1};
  }

  JsonSource build() {
    const char* end = text_.data() + text_.size();
    Json::sax_parse(SharedCursor{&cursor_}, SharedCursor{&end}, this, Json::input_format_t::json,
                    /*strict=*/true, /*ignore_comments=*/true);
    // The parser takes a zero byte for the end of the text.
    if (const std::size_t rest = skip_json_blanks(text_, last_.end); rest < text_.size()) {
      fail(rest, "the config is not valid JSON: there is more after its end", {});
    }
    return {std::make_shared<Json>(std::move(document_)), std::make_shared<JsonSpan>(std::move(root_))};
  }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t&) { return false; }
  bool start_object(std::size_t) { return add(Json::object()); }
  bool start_array(std::size_t) { return add(Json::array()); }
  bool end_array() { return end_object(); }
  bool end_object() {
    open_.back().span->value.end = token().end;
    open_.pop_back();
    return true;
  }

  bool key(std::string& key) {
    key_range_ = token();
    const auto [first, is_new] = open_.back().line_of_key.emplace(key, key_range_.line);
    if (!is_new) {
      fail(key_range_.begin, fmt::format("the key `{}` is given twice, first on line {}", key, first->second),
           "keep one of them");
    }
    key_ = std::move(key);
    return true;
  }

  bool parse_error(std::size_t, const std::string&, const std::exception& error) {
    const std::size_t separator = skip_json_blanks(text_, last_.end), next = next_token();
    const char found = next < text_.size() ? text_[next] : '\0';
    if (separator != next && text_[separator] == ',' && (found == '}' || found == ']')) {
      fail(separator, "JSON allows no comma after the last entry", "remove this comma");
    }
    std::string_view cause = error.what();
    for (const std::string_view prefix : {"] ", " - "}) {
      if (const auto at = cause.find(prefix); at != cause.npos) cause.remove_prefix(at + prefix.size());
    }
    cause = cause.substr(0, cause.find("; last read"));
    const bool in_string = cause.starts_with("invalid string");
    fail(in_string ? read() - 1 : next, fmt::format("the config is not valid JSON: {}", cause),
         std::string(advice(cause, found, separator != next)));
  }

 private:
  struct Container {
    Json* value;
    JsonSpan* span;
    std::unordered_map<std::string, int> line_of_key;
  };

  static std::string_view advice(std::string_view cause, char found, bool after_separator) {
    const auto says = [&](std::string_view text) { return cause.find(text) != cause.npos; };
    if (says("UTF-8")) return "save the file as UTF-8";
    if (says("U+000A") || says("U+000D")) return "close the string on this line; a block is a list of lines";
    if (says("backslash")) return "write a backslash as \\\\";
    if (says("end of input")) return "close every bracket; the file may have been cut short";
    if (found == '#') return "a comment starts with //";
    if (found == '\'' || found == '\xE2') return "JSON strings take straight double quotes";
    if (found == 'T' || found == 'F' || found == 'N') return "JSON writes true, false and null in lower case";
    if (found == '"' && !after_separator && !says("':'")) return "a comma may be missing before this";
    return {};
  }

  std::size_t read() const { return cursor_ - text_.data(); }

  std::size_t next_token() const {
    const std::size_t at = skip_json_blanks(text_, last_.end);
    const bool is_separator = at < text_.size() && (text_[at] == ',' || text_[at] == ':');
    return is_separator ? skip_json_blanks(text_, at + 1) : at;
  }

  /// Counts on from the last token, so that a file of one long line costs no more than any other.
  void advance_to(std::size_t offset) {
    for (; last_.begin < offset; ++last_.begin) {
      if (text_[last_.begin] == '\n') {
        ++last_.line;
        last_.column = 1;
      } else if (starts_character(text_[last_.begin])) {
        ++last_.column;
      }
    }
  }

  /// The token that the parser has just read. It reads one byte past a number.
  TextRange token(bool is_number = false) {
    advance_to(next_token());
    last_.end =
        is_number ? std::min(text_.find_first_not_of("0123456789+-.eE", last_.begin), read()) : read();
    return last_;
  }

  bool add(Json value) {
    const TextRange range = token(value.is_number());
    Json* slot = &document_;
    JsonSpan* span = &root_;
    if (!open_.empty()) {
      Json& parent = *open_.back().value;
      span = &open_.back().span->children.emplace_back();
      if (parent.is_object()) span->key = key_range_;
      // Appending skips the search for the key, which is known to be new.
      slot = parent.is_object() ? &parent.get_ref<Json::object_t&>().emplace_back(key_, nullptr).second
                                : &parent.emplace_back();
    }
    span->value = range;
    *slot = std::move(value);
    if (slot->is_structured()) open_.push_back({slot, span});
    if (open_.size() > kMaxJsonDepth) {
      fail(range.begin, fmt::format("the config is nested more than {} levels deep", kMaxJsonDepth), {});
    }
    return true;
  }

  [[noreturn]] void fail(std::size_t offset, const std::string& message, std::string help) {
    advance_to(std::min(offset, text_.size()));
    throw InputError(message, std::move(help), Location{"", last_.line, last_.column, last_.column + 1});
  }

  std::string_view text_;
  const char* cursor_;
  TextRange last_{.line = 1, .column = 1};
  Json document_;
  JsonSpan root_;
  std::vector<Container> open_;
  std::string key_;
  TextRange key_range_;
};

/// How many bytes of text the escape at the start of `raw` takes, and how many it decodes to.
std::pair<std::size_t, std::size_t> measure_escape(std::string_view raw) {
  if (raw[1] != 'u') return {2, 1};
  unsigned code = 0;
  std::from_chars(raw.data() + 2, raw.data() + 6, code, 16);
  const bool is_pair = code >= 0xD800 && code < 0xDC00;
  return is_pair ? std::pair<std::size_t, std::size_t>{12, 4} : std::pair{6UL, encode_utf8(code).size()};
}

std::string escape_for_pointer(std::string_view key) {
  std::string escaped;
  for (const char c : key) escaped += c == '~' ? "~0" : c == '/' ? "~1" : std::string(1, c);
  return escaped;
}

}  // namespace

JsonSource read_json(std::string_view text) {
  const Location start{"", 1, 1, 2};
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw InputError("the config is saved as UTF-16", "save it as UTF-8", start);
  }
  if (skip_json_blanks(text, text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0) == text.size()) {
    throw InputError("the config is empty", "it needs at least `objects` and `data`", start);
  }
  return Builder(text).build();
}

std::size_t skip_json_blanks(std::string_view text, std::size_t at) {
  while ((at = text.find_first_not_of(" \t\r\n", at)) != text.npos) {
    if (text.substr(at, 2) == "//") {
      at = text.find_first_of("\r\n", at);
    } else if (text.substr(at, 2) == "/*" && text.find("*/", at + 2) != text.npos) {
      at = text.find("*/", at + 2) + 2;
    } else {
      return at;
    }
  }
  return text.size();
}

Location JsonEntry::locate(const TextRange& range) const {
  const std::string_view written = text_.substr(range.begin, range.end - range.begin);
  const auto width = static_cast<int>(std::ranges::count_if(written, starts_character));
  return {pointer_, range.line, range.column, range.column + width};
}

Location JsonEntry::where() const {
  if (value_->is_string()) {
    const CodeLine line = code();
    return line.locate(0, line.size());
  }
  return value_->is_structured() ? where_key() : locate(span_->value);
}

Location JsonEntry::where_key() const {
  TextRange opening = span_->value;
  opening.end = opening.begin + 1;
  return locate(span_->key.value_or(opening));
}

JsonEntry JsonEntry::child(std::size_t index) const {
  JsonEntry entry(text_, *value_, span_->children[index]);
  if (value_->is_object()) {
    const auto& [key, value] = *std::next(value_->get_ref<const Json::object_t&>().begin(), index);
    entry.key_ = key;
    entry.value_ = &value;
  } else {
    entry.key_ = std::to_string(index);
    entry.value_ = &(*value_)[index];
  }
  entry.pointer_ = pointer_ + "/" + escape_for_pointer(entry.key_);
  return entry;
}

std::string JsonEntry::name() const {
  if (pointer_.empty()) return "the config";
  return fmt::format("`{}`", span_->key ? key_ : pointer_);
}

void JsonEntry::refuse(std::string_view expected, std::string help) const {
  const std::string found = value_->is_object()  ? "an object"
                            : value_->is_array() ? "a list"
                                                 : value_->dump();
  throw InputError(fmt::format("{} must be {}, not {}", name(), expected, found), std::move(help), where());
}

bool JsonEntry::is_object() const { return value_->is_object(); }

std::vector<JsonEntry> JsonEntry::members() const {
  if (!value_->is_object()) refuse("an object, {...}");
  return children();
}

std::vector<JsonEntry> JsonEntry::items() const {
  if (!value_->is_array()) refuse("a list", "put it in square brackets");
  return children();
}

std::vector<JsonEntry> JsonEntry::children() const {
  std::vector<JsonEntry> entries;
  entries.reserve(span_->children.size());
  for (std::size_t i = 0; i < span_->children.size(); ++i) entries.push_back(child(i));
  return entries;
}

const std::string& JsonEntry::string() const {
  if (!value_->is_string()) refuse("a string", value_->is_structured() ? "" : "put it in double quotes");
  return value_->get_ref<const std::string&>();
}

bool JsonEntry::boolean() const {
  if (!value_->is_boolean()) refuse("true or false");
  return value_->get<bool>();
}

std::int64_t JsonEntry::integer(std::int64_t least, std::optional<std::int64_t> most) const {
  constexpr double kLargestExact = 9007199254740992.0;
  const double real = value_->is_number_float() ? value_->get<double>() : 0.5;
  if (value_->is_number_integer() || (real == std::trunc(real) && std::abs(real) <= kLargestExact)) {
    const auto number = value_->get<std::int64_t>();
    if (number >= least && number <= most.value_or(number)) return number;
  }
  refuse(fmt::format("a whole number from {} {}", least, most ? fmt::format("to {}", *most) : "up"));
}

CodeLine JsonEntry::code() const {
  CodeLine line{string(), pointer_, span_->value.line};
  std::string_view raw = text_.substr(span_->value.begin + 1, span_->value.end - span_->value.begin - 2);
  int column = span_->value.column + 1;
  while (!raw.empty()) {
    const auto [written, decoded] = raw[0] == '\\' ? measure_escape(raw) : std::pair{1UL, 1UL};
    line.columns.insert(line.columns.end(), decoded, column);
    if (starts_character(raw[0])) column += static_cast<int>(written);
    raw.remove_prefix(written);
  }
  line.columns.push_back(column);
  return line;
}

void JsonEntry::allow_keys(const std::vector<std::string>& keys) const {
  for (const JsonEntry& member : members()) {
    if (std::ranges::find(keys, member.key()) != keys.end()) continue;
    throw InputError(fmt::format("unknown key `{}` in {}", member.key(), name()),
                     suggest_or_list(member.key(), keys), member.where_key());
  }
}

std::optional<JsonEntry> JsonEntry::find(std::string_view key) const {
  for (JsonEntry& entry : children()) {
    if (entry.key() == key) return std::move(entry);
  }
  return std::nullopt;
}

JsonEntry JsonEntry::require(std::string_view key) const {
  if (auto entry = find(key)) return *std::move(entry);
  throw InputError(fmt::format("{} has no `{}`", name(), key), fmt::format("add the key \"{}\"", key),
                   where());
}

JsonEntry JsonEntry::nearest(std::string_view pointer) const {
  const std::string_view step = pointer.substr(0, pointer.find('/', 1));
  // A list's item is found by its index, without a look at the others.
  const std::size_t count = span_->children.size();
  std::size_t index = 0;
  if (value_->is_array() && !step.empty()) std::from_chars(step.data() + 1, step.data() + step.size(), index);
  for (; index < count; ++index) {
    const JsonEntry entry = child(index);
    if (std::string_view(entry.pointer_).substr(pointer_.size()) == step) {
      return entry.nearest(pointer.substr(step.size()));
    }
  }
  return *this;
}

}  // namespace culprit::engine
