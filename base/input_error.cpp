#include "base/input_error.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <vector>

namespace culprit {
namespace {

constexpr std::size_t kLongestName = 200;

bool same_letter(unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); }

/// Insertions, deletions, replacements and swaps of neighbours, ignoring case.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> older(b.size() + 1), previous(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = previous[j - 1] + (same_letter(a[i - 1], b[j - 1]) ? 0 : 1);
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, replaced});
      if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1])) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string suggest_spelling(std::string_view wrong, std::span<const std::string> candidates) {
  if (wrong.size() > kLongestName) return {};
  const std::string* nearest = nullptr;
  std::size_t best = (wrong.size() + 1) / 3 + 1;
  for (const std::string& candidate : candidates) {
    if (candidate == wrong || candidate.size() > kLongestName) continue;
    if (const std::size_t distance = edit_distance(wrong, candidate); distance < best) {
      best = distance;
      nearest = &candidate;
    }
  }
  return nearest != nullptr ? fmt::format("did you mean `{}`?", *nearest) : std::string();
}

std::string suggest_or_list(std::string_view wrong, std::span<const std::string> candidates) {
  constexpr std::size_t kMostListed = 12;
  std::string help = suggest_spelling(wrong, candidates);
  if (!help.empty() || candidates.empty()) return help;
  for (const std::string& candidate : candidates.first(std::min(candidates.size(), kMostListed))) {
    help += fmt::format("{}`{}`", help.empty() ? "choose from " : ", ", candidate);
  }
  if (candidates.size() > kMostListed) help += fmt::format(" and {} more", candidates.size() - kMostListed);
  return help;
}

}  // namespace culprit
