#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace culprit::engine {

/// An interned name. Comparing two is comparing pointers, so a running step reads no text.
class Symbol {
 public:
  Symbol();
  Symbol(std::string_view text);
  Symbol(const char* text) : Symbol(std::string_view(text)) {}
  Symbol(const std::string& text) : Symbol(std::string_view(text)) {}

  const std::string& text() const { return entry_->text; }
  /// Small and dense, for use as an index.
  std::uint32_t id() const { return entry_->id; }

  friend bool operator==(Symbol a, Symbol b) = default;

 private:
  struct Entry {
    std::string text;
    std::uint32_t id;
  };
  const Entry* entry_;
};

}  // namespace culprit::engine
