// JSON with comments, read so that every value knows its place in the text.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/config/config.h"
#include "engine/syntax/code_line.h"

namespace culprit::engine {

/// A stretch of the text that starts at this line and column.
struct TextRange {
  std::size_t begin = 0, end = 0;  ///< In bytes.
  int line = 0, column = 0;
};

/// Where a value is written. The tree mirrors the document's.
struct JsonSpan {
  TextRange value;
  std::optional<TextRange> key;
  std::vector<JsonSpan> children;
};

struct JsonSource {
  std::shared_ptr<const Json> document;
  std::shared_ptr<const JsonSpan> spans;
};

/// Throws a located InputError, also for a repeated key and for nesting beyond all real use.
JsonSource read_json(std::string_view text);

/// The first offset from `at` on that holds neither white space nor a comment.
std::size_t skip_json_blanks(std::string_view text, std::size_t at);

/// A value of a document with its place. The accessors throw a located InputError if it is of another kind.
/// It refers to the text and the source, which must outlive it.
class JsonEntry {
 public:
  JsonEntry(std::string_view text, const Json& value, const JsonSpan& span)
      : text_(text), value_(&value), span_(&span) {}

  const Json& value() const { return *value_; }
  const JsonSpan& span() const { return *span_; }
  const std::string& key() const { return key_; }  ///< Or its index in a list.
  const std::string& pointer() const { return pointer_; }
  Location where() const;
  Location where_key() const;

  bool is_object() const;
  std::vector<JsonEntry> members() const;
  std::vector<JsonEntry> items() const;
  const std::string& string() const;
  bool boolean() const;
  std::int64_t integer(std::int64_t least, std::optional<std::int64_t> most = {}) const;
  CodeLine code() const;

  /// Refuses any other key, offering the nearest spelling.
  void allow_keys(const std::vector<std::string>& keys) const;
  std::optional<JsonEntry> find(std::string_view key) const;
  JsonEntry require(std::string_view key) const;

  /// The entry at a JSON Pointer that starts here, or the last one on the way to it.
  JsonEntry nearest(std::string_view pointer) const;

  /// Throws "`key` must be <expected>, not <what it is>".
  [[noreturn]] void refuse(std::string_view expected, std::string help = {}) const;

 private:
  JsonEntry child(std::size_t index) const;
  std::vector<JsonEntry> children() const;
  std::string name() const;
  Location locate(const TextRange& range) const;

  std::string_view text_;
  const Json* value_;
  const JsonSpan* span_;
  std::string key_, pointer_;
};

}  // namespace culprit::engine
