#include <fmt/format.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "base/input_error.h"
#include "cli/command.h"
#include "cli/console/console.h"
#include "cli/console/log.h"
#include "cli/report/rule_search.h"

namespace culprit::cli {
namespace {

bool has_piped_input() {
  struct stat input {};
  return fstat(STDIN_FILENO, &input) == 0 && (S_ISFIFO(input.st_mode) || S_ISREG(input.st_mode));
}

std::string read_input() {
  constexpr int kPatienceMs = 1000;
  if (pollfd input{STDIN_FILENO, POLLIN}; poll(&input, 1, kPatienceMs) == 0)
    log_info("reading the error from standard input, until that ends");
  std::string text;
  std::array<char, 1 << 16> piece{};
  while (const std::size_t size = std::fread(piece.data(), 1, piece.size(), stdin))
    text.append(piece.data(), size);
  return text;
}

std::vector<std::string> rule_names() {
  std::vector<std::string> names;
  for (const RulePage& page : rule_pages()) names.emplace_back(page.rule);
  return names;
}

std::string headline(const RulePage& page) { return fmt::format("{:<21}{}\n", page.rule, page.summary()); }

void print_matches(const std::vector<RuleMatch>& matches) {
  std::string text;
  if (matches.size() == 1) {
    text = matches.front().page.guide();
  } else {
    for (const auto& [page, symptom] : matches)
      text += headline(page) + (symptom.empty() ? "" : fmt::format("{:<21}You see: {}\n", "", symptom));
    text += "\n`culprit explain RULE` prints a rule's page.";
  }
  write(Stream::Out, text + "\nTo find the line at fault, run: culprit watch -- python train.py\n");
}

class Explain : public Command {
  Usage usage() override {
    return {
        "explain",
        "Print a rule's page, or find the rule for an error or a symptom",
        {"culprit explain", "culprit explain inplace-conflict", "culprit explain loss does not go down",
         "culprit explain 'IndexError: Target 10 is out of bounds.'", "culprit explain < train.log"},
        {{.name = "TEXT",
          .target = &words_,
          .help = "A rule, an error or a symptom; - reads standard input. With none, all rules are listed",
          .choices = rule_names(),
          .optional = true}}};
  }

  int run() override {
    std::string text = fmt::format("{}", fmt::join(words_, " "));
    if (text == "-" || (text.empty() && has_piped_input())) text = read_input();
    if (text.empty()) {
      for (const RulePage& page : rule_pages()) write(Stream::Out, headline(page));
    } else if (const RulePage page = page_of(text); !page.markdown.empty()) {
      write(Stream::Out, page.markdown);
    } else if (const std::vector<RuleMatch> matches = find_rules(text); !matches.empty()) {
      print_matches(matches);
    } else {
      const std::string nearest = words_.size() == 1 ? suggest_spelling(words_.front(), rule_names()) : "";
      throw InputError(
          "no rule has this name, error or symptom",
          nearest.empty()
              ? "`culprit explain` lists the rules, and `culprit watch` tries them all on your script"
              : nearest);
    }
    return kExitClean;
  }

  std::vector<std::string> words_;
};

}  // namespace

std::unique_ptr<Command> make_explain_command() { return std::make_unique<Explain>(); }

}  // namespace culprit::cli
