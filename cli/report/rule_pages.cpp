#include "cli/report/rule_pages.h"

#include <algorithm>

namespace culprit::cli {
namespace {

constexpr RulePage kPages[] = {
#include "rule_pages.inc"
};

}  // namespace

std::string RulePage::summary() const {
  const std::size_t title_end = markdown.find("\n\n");
  if (title_end == std::string_view::npos) return {};
  const std::string_view body = markdown.substr(title_end + 2);
  std::string paragraph(body.substr(0, body.find("\n\n")));
  std::ranges::replace(paragraph, '\n', ' ');
  return paragraph;
}

std::vector<std::string_view> RulePage::symptoms() const {
  constexpr std::string_view kHeading = "## What you see\n\n", kBullet = "- ";
  const std::size_t start = markdown.find(kHeading);
  if (start == std::string_view::npos) return {};
  std::vector<std::string_view> items;
  for (std::string_view rest = markdown.substr(start + kHeading.size()); rest.starts_with(kBullet);) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    items.push_back(line.substr(kBullet.size()));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  }
  return items;
}

std::string_view RulePage::guide() const { return markdown.substr(0, markdown.find("\n## Evidence\n")); }

std::span<const RulePage> rule_pages() { return kPages; }

RulePage page_of(std::string_view rule) {
  const auto* page = std::ranges::find(kPages, rule, &RulePage::rule);
  return page == std::end(kPages) ? RulePage{rule} : *page;
}

}  // namespace culprit::cli
