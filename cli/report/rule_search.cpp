#include "cli/report/rule_search.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

namespace culprit::cli {
namespace {

/// The best first.
using Ranking = std::multimap<std::size_t, RuleMatch>;

constexpr std::size_t kNowhere = std::string_view::npos;

char lowered(char character) {
  return character >= 'A' && character <= 'Z' ? static_cast<char>(character - 'A' + 'a') : character;
}

bool is_letter(char character) { return lowered(character) >= 'a' && lowered(character) <= 'z'; }

bool is_message(std::string_view symptom) { return symptom.starts_with('`'); }

/// Sizes, indices, quotes and line breaks vary from one report of an error to the next.
std::string letters_of(std::string_view text) {
  std::string letters;
  for (const char character : text) {
    if (is_letter(character)) letters += lowered(character);
  }
  return letters;
}

/// Where `letters` first hold an error's text, in which "..." stands for a few words that vary.
std::size_t find_message(std::string_view letters, std::string_view message) {
  constexpr std::size_t kLongestGap = 200;
  const std::size_t gap = message.find("...");
  const std::string head = letters_of(message.substr(0, gap));
  const std::string_view tail = gap == kNowhere ? "" : message.substr(gap + 3);
  // A log may have many megabytes, and find() stops at every letter that the message starts with.
  const std::boyer_moore_horspool_searcher searcher(head.begin(), head.end());
  for (const auto* found = std::search(letters.begin(), letters.end(), searcher); found != letters.end();
       found = std::search(found + 1, letters.end(), searcher)) {
    const std::size_t at = found - letters.begin();
    if (tail.empty() ||
        find_message(letters.substr(at + head.size(), kLongestGap + tail.size()), tail) != kNowhere)
      return at;
  }
  return kNowhere;
}

Ranking find_by_message(std::string_view text) {
  const std::string letters = letters_of(text);
  Ranking by_place;
  for (const RulePage& page : rule_pages()) {
    if (text.find("[" + std::string(page.rule) + "]") != kNowhere) {
      by_place.emplace(0, RuleMatch{page});
      continue;
    }
    for (const std::string_view symptom : page.symptoms()) {
      const std::size_t at = is_message(symptom) ? find_message(letters, symptom) : kNowhere;
      if (at == kNowhere) continue;
      by_place.emplace(at, RuleMatch{page, symptom});
      break;
    }
  }
  return by_place;
}

/// The first letters of each word that tells something, so that "hangs" meets "hanging".
std::set<std::string> stems_of(std::string_view text) {
  static const std::set<std::string> fillers = {
      "a",  "an",   "and", "are", "at",  "does",     "error", "get",   "gets", "getting", "has",
      "i",  "in",   "is",  "it",  "its", "job",      "keeps", "model", "my",   "of",      "on",
      "or", "over", "run", "the", "to",  "training", "when",  "why",   "with"};
  constexpr std::size_t kStemLength = 4;
  std::set<std::string> stems;
  for (const auto* start = std::ranges::find_if(text, is_letter); start != text.end();) {
    const auto* end = std::find_if_not(start, text.end(), is_letter);
    const std::string word = letters_of({start, end});
    if (!fillers.contains(word)) stems.insert(word.substr(0, kStemLength));
    start = std::find_if(end, text.end(), is_letter);
  }
  return stems;
}

Ranking find_by_words(std::string_view text) {
  const std::set<std::string> wanted = stems_of(text);
  const auto shared_words = [&](std::string_view symptom) {
    const std::ptrdiff_t count = std::ranges::count_if(
        stems_of(symptom), [&](const std::string& stem) { return wanted.contains(stem); });
    // A part of an error's text will do, but one other word makes it another error.
    return is_message(symptom) && count < std::ssize(wanted) ? 0 : count;
  };
  Ranking by_words;
  for (const RulePage& page : rule_pages()) {
    const std::string_view symptom = std::ranges::max(page.symptoms(), {}, shared_words);
    const auto count = static_cast<std::size_t>(shared_words(symptom));
    if (2 * count > wanted.size()) by_words.emplace(wanted.size() - count, RuleMatch{page, symptom});
  }
  return by_words;
}

}  // namespace

std::vector<RuleMatch> find_rules(std::string_view text) {
  Ranking ranking = find_by_message(text);
  if (ranking.empty()) ranking = find_by_words(text);
  std::vector<RuleMatch> matches;
  for (const auto& [rank, match] : ranking) matches.push_back(match);
  return matches;
}

}  // namespace culprit::cli
