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

std::span<const RulePage> rule_pages() { return kPages; }

RulePage page_of(std::string_view rule) {
  const auto* page = std::ranges::find(kPages, rule, &RulePage::rule);
  return page == std::end(kPages) ? RulePage{rule} : *page;
}

}  // namespace culprit::cli
