#include <fmt/core.h>

#include "cli/command.h"
#include "cli/console/console.h"
#include "cli/report/rule_pages.h"

namespace culprit::cli {
namespace {

class Explain : public Command {
  Usage usage() override {
    Option rule{.name = "RULE",
                .target = &rule_,
                .help = "As in a finding's headline; without one, all are listed",
                .optional = true};
    for (const RulePage& page : rule_pages()) rule.choices.emplace_back(page.rule);
    return {"explain",
            "Print a rule's page: what it finds, why, and what to do",
            {"culprit explain", "culprit explain inplace-conflict"},
            {rule}};
  }

  int run() override {
    if (!rule_.empty()) {
      write(Stream::Out, page_of(rule_).markdown);
      return kExitClean;
    }
    for (const RulePage& page : rule_pages())
      write(Stream::Out, fmt::format("{:<21}{}\n", page.rule, page.summary()));
    return kExitClean;
  }

  std::string rule_;
};

}  // namespace

std::unique_ptr<Command> make_explain_command() { return std::make_unique<Explain>(); }

}  // namespace culprit::cli
