#include "engine/syntax/symbol.h"

#include <deque>
#include <unordered_map>

namespace culprit::engine {

// Every tensor starts with one, so it is looked up only once.
Symbol::Symbol() {
  static const Symbol empty{std::string_view()};
  entry_ = empty.entry_;
}

Symbol::Symbol(std::string_view text) {
  static std::deque<Entry> entries;
  static std::unordered_map<std::string_view, const Entry*> by_text;
  if (const auto known = by_text.find(text); known != by_text.end()) {
    entry_ = known->second;
    return;
  }
  entry_ = &entries.emplace_back(Entry{std::string(text), static_cast<std::uint32_t>(entries.size())});
  by_text.emplace(entry_->text, entry_);
}

}  // namespace culprit::engine
