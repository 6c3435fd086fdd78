#include <fmt/core.h>

#include "cli/command.h"
#include "cli/console/console.h"

namespace culprit::cli {
namespace {

// With no words to offer, bash completes file names.
constexpr std::string_view kScript = R"(# bash completion for culprit, written by `culprit completion`
_culprit() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}} words=
  if ((COMP_CWORD == 1)); then
    words="{}--help --version"
  elif [[ " ${{COMP_WORDS[*]:0:COMP_CWORD}} " != *" -- "* ]]; then
    case "${{COMP_WORDS[1]}} $previous $word" in
{}    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -o default -o bashdefault -F _culprit culprit
)";

std::string arm(const std::string& pattern, const std::vector<std::string>& words) {
  std::string list;
  for (const std::string& word : words) list += (list.empty() ? "" : " ") + word;
  return fmt::format("      {}) words=\"{}\" ;;\n", pattern, list);
}

std::string arms_of(const Usage& usage) {
  std::vector<std::string> flags{"--help"};
  std::string values;
  for (const Option& option : usage.options) {
    if (!option.is_positional()) flags.push_back(option.flag());
    const std::string before = option.is_positional() ? usage.name : option.flag();
    if (!option.choices.empty())
      values += arm(fmt::format("\"{} {} \"*", usage.name, before), option.choices);
  }
  return arm(fmt::format("\"{} \"*\" -\"*", usage.name), flags) + values;
}

class Completion : public Command {
  Usage usage() override {
    return {"completion", "Print the completion script for bash", {"source <(culprit completion)"}};
  }

  int run() override {
    std::string names, arms;
    for (const auto& command : all_commands()) {
      const Usage usage = command->usage();
      names += usage.name + ' ';
      arms += arms_of(usage);
    }
    write(Stream::Out, fmt::format(kScript, names, arms));
    return kExitClean;
  }
};

}  // namespace

std::unique_ptr<Command> make_completion_command() { return std::make_unique<Completion>(); }

}  // namespace culprit::cli
