#include "cli/fix/fix.h"

#include <algorithm>

namespace culprit::cli {
namespace {

/// Hands over to the form for a config or to that for a script, which have their own options.
class FixEither : public Command {
  Usage usage() override {
    Usage both = script_->usage();
    const Usage for_config = config_->usage();
    both.summary = "Show the best fix that a rerun bears out, as a diff";
    std::ranges::copy(for_config.examples, std::back_inserter(both.examples));
    std::ranges::find(both.options, "COMMAND", &Option::name)->help += ", or else a config";
    for (Option option : for_config.options) {
      option.group = "Only for a config";
      if (!option.is_positional() && std::ranges::count(both.options, option.flag(), &Option::flag) == 0)
        both.options.push_back(option);
    }
    return both;
  }

  Command& form_for(std::span<const std::string> words) override {
    const auto dashes = std::ranges::find(words, "--");
    if (std::any_of(words.begin(), dashes, [](const auto& word) { return word == "--help" || word == "-h"; }))
      return *this;
    const auto is_script = [](const std::string& word) { return word.ends_with(".py"); };
    if (dashes == words.end()) return std::ranges::any_of(words, is_script) ? *script_ : *config_;
    const bool is_one_config = words.end() - dashes == 2 && words.back().ends_with(".json");
    return is_one_config ? *config_ : *script_;
  }

  /// Only --help comes to this form.
  int run() override { return kExitClean; }

  std::unique_ptr<Command> config_ = make_fix_config_command(), script_ = make_fix_script_command();
};

}  // namespace

std::unique_ptr<Command> make_fix_command() { return std::make_unique<FixEither>(); }

}  // namespace culprit::cli
