#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include <charconv>

#include "base/input_error.h"
#include "cli/command.h"
#include "cli/console/console.h"
#include "cli/console/log.h"
#include "cli/console/signals.h"
#include "probes/core/secrets.h"
#include "probes/report/version.h"

namespace culprit::cli {
namespace {

using Words = std::vector<std::string>;

std::string joined(const Words& words, std::string_view separator) {
  std::string text;
  for (const std::string& word : words) text.append(text.empty() ? "" : separator).append(word);
  return text;
}

bool is_list(const Option& option) { return std::holds_alternative<Words*>(option.target); }

bool takes_the_rest(const Option& option) { return option.is_positional() && is_list(option); }

void store(const Option& option, const std::string& text, std::string& target) {
  if (text.empty()) throw InputError(option.flag() + " was given an empty value");
  if (!option.choices.empty() && !takes_the_rest(option) && std::ranges::count(option.choices, text) == 0) {
    throw InputError(
        fmt::format("{} is one of {}, not `{}`", option.flag(), joined(option.choices, ", "), text),
        suggest_spelling(text, option.choices));
  }
  target = text;
}

void store(const Option& option, const std::string& text, Words& target) {
  store(option, text, target.emplace_back());
}

template <class Number>
void store(const Option& option, const std::string& text, std::optional<Number>& target) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != '\0' || !(value >= option.least && value <= option.most)) {
    const bool capped = option.most != Option{}.most;
    throw InputError(fmt::format("{} takes a {}number from {} {}, not `{}`", option.flag(),
                                 std::is_integral_v<Number> ? "whole " : "", option.least,
                                 capped ? fmt::format("to {}", option.most) : "up", text));
  }
  target = value;
}

void store(const Option&, const std::string&, bool& target) { target = true; }

void declare(const Option& option, CLI::App& app) {
  const CLI::callback_t keep = [option](const Words& values) {
    for (const std::string& value : values)
      std::visit([&](auto* target) { store(option, value, *target); }, option.target);
    return true;
  };
  CLI::Option* declared = std::holds_alternative<bool*>(option.target)
                              ? app.add_flag_callback(
                                    option.flag(), [keep] { keep({""}); }, option.help)
                              : app.add_option(option.flag(), keep, option.help);
  const bool lists_choices = !option.choices.empty() && !option.is_positional();
  declared->type_name(lists_choices ? joined(option.choices, "|") : option.value_name());
  if (!option.group.empty()) declared->group(option.group);
  if (takes_the_rest(option)) {
    declared->expected(1, -1)->allow_extra_args();
  } else {
    declared->multi_option_policy(is_list(option) ? CLI::MultiOptionPolicy::TakeAll
                                                  : CLI::MultiOptionPolicy::TakeLast);
  }
  if (option.is_positional() && !option.optional && !is_list(option)) declared->required();
}

std::string examples_text(const Words& examples) {
  return examples.empty() ? "" : "Examples:\n  " + joined(examples, "\n  ");
}

/// Fills in the command's options. False if the user only asked for help.
bool parse(const Usage& usage, Words words) {
  CLI::App app(usage.summary, "culprit " + usage.name);
  app.get_formatter()->column_width(34);
  app.footer(examples_text(usage.examples));
  for (const Option& option : usage.options) declare(option, app);

  // What follows `--` may be another program's command line, so the parser must not see it.
  const auto rest = std::ranges::find_if(usage.options, takes_the_rest);
  const auto dashes = rest == usage.options.end() ? words.end() : std::ranges::find(words, "--");
  const std::string see_help = fmt::format("see `culprit {} --help`", usage.name);
  try {
    app.parse(Words(std::make_reverse_iterator(dashes), words.rend()));
  } catch (const CLI::CallForHelp&) {
    write(Stream::Out, app.help());
    return false;
  } catch (const CLI::ParseError& error) {
    Words flags;
    for (const Option& option : usage.options) flags.push_back(option.flag());
    const Words extras = app.remaining();
    const std::string nearest = extras.empty() ? "" : suggest_spelling(extras.front(), flags);
    // CLI11 lists them backwards, which would part a credential from the flag that tells it for one.
    const std::string message =
        extras.empty() ? error.what() : "not expected: " + joined(probes::mask_secrets(extras), " ");
    throw InputError(message, nearest.empty() ? see_help : nearest);
  }
  if (rest != usage.options.end()) {
    Words& list = *std::get<Words*>(rest->target);
    if (dashes != words.end()) list.insert(list.end(), dashes + 1, words.end());
    if (list.empty() && !rest->optional) throw InputError(rest->name + " is required", see_help);
  }
  return true;
}

std::string overview(const std::vector<Usage>& usages) {
  std::string text =
      "Names the cause of a failed training run.\nUsage: culprit COMMAND [OPTIONS]\n\nCommands:\n";
  for (const Usage& usage : usages) text += fmt::format("  {:<12}{}\n", usage.name, usage.summary);
  return text + "\n" +
         examples_text({"culprit watch -- python train.py", "culprit fix -- python train.py",
                        "culprit run model.json", "culprit watch --help"}) +
         "\n\nExit status: 0 no errors, 1 errors found, 2 could not diagnose. --version prints the "
         "version.\n";
}

int dispatch(const Words& arguments) {
  const std::vector<std::unique_ptr<Command>> commands = all_commands();
  std::vector<Usage> usages;
  Words names;
  for (const auto& command : commands) names.push_back(usages.emplace_back(command->usage()).name);

  if (arguments.size() < 2) {
    write(Stream::Err, overview(usages));
    return kExitCouldNotDiagnose;
  }
  const std::string& name = arguments[1];
  if (name == "help" && arguments.size() > 2) return dispatch({arguments[0], arguments[2], "--help"});
  if (name == "help" || name == "--help" || name == "-h" || name == "--version") {
    write(Stream::Out,
          name == "--version" ? fmt::format("culprit {}\n", probes::version()) : overview(usages));
    return kExitClean;
  }

  const auto index = static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
  if (index == names.size()) {
    std::string help = suggest_spelling(name, names);
    if (name.ends_with(".json")) help = fmt::format("to diagnose it, run `culprit run {}`", name);
    throw InputError(fmt::format("`{}` is not a command", name),
                     help.empty() ? "see `culprit --help`" : help);
  }
  const Words words(arguments.begin() + 2, arguments.end());
  Command& command = commands[index]->form_for(words);
  if (!parse(command.usage(), words)) return kExitClean;
  command.invocation = arguments;
  return command.run();
}

}  // namespace

int run_command_line(const Words& arguments) {
  report_failed_writes_as_errors();
  try {
    return dispatch(arguments);
  } catch (const InputError& error) {
    log_error(error.what(), error.help);
  } catch (const std::exception& error) {
    log_error(error.what());
  }
  return kExitCouldNotDiagnose;
}

}  // namespace culprit::cli
