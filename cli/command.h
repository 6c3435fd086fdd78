// Commands describe their options as data. The parser, --help and the completion script are made from it,
// and CLI11, which is slow to compile, stays in one file.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace culprit::cli {

inline constexpr int kExitClean = 0;
inline constexpr int kExitFindings = 1;
inline constexpr int kExitCouldNotDiagnose = 2;

struct Option {
  /// A bool makes a flag. A list makes an option that repeats, or a positional that takes all the
  /// remaining words, those after `--` included.
  using Target = std::variant<bool*, std::string*, std::vector<std::string>*, std::optional<std::int64_t>*,
                              std::optional<double>*>;

  std::string name;  ///< "--json PATH", "--write", or "CONFIG" for a positional.
  Target target;
  std::string help;
  std::vector<std::string> choices;  ///< The value must be one of them, unless it takes all the words.
  std::int64_t least = 0;            ///< Bounds for a number.
  std::int64_t most = std::numeric_limits<std::int64_t>::max();
  bool optional = false;  ///< Whether a positional may be left out.
  std::string group;      ///< A heading in --help.

  bool is_positional() const { return !name.starts_with('-'); }
  std::string flag() const { return name.substr(0, name.find(' ')); }
  std::string value_name() const { return name.substr(std::min(name.size(), flag().size() + 1)); }
};

struct Usage {
  std::string name, summary;
  std::vector<std::string> examples;
  std::vector<Option> options;

  Usage& add(const std::vector<Option>& more) {
    options.insert(options.end(), more.begin(), more.end());
    return *this;
  }
};

class Command {
 public:
  virtual ~Command() = default;

  /// The options point into this object.
  virtual Usage usage() = 0;
  /// The command that takes these arguments, where one name has several forms.
  virtual Command& form_for(std::span<const std::string> /*arguments*/) { return *this; }
  /// Gives the exit status. To refuse bad input, throw InputError.
  virtual int run() = 0;

  std::vector<std::string> invocation;  ///< The whole command line, set before run().
};

/// In the order of --help. To add a command, list it in commands/all_commands.cpp.
std::vector<std::unique_ptr<Command>> all_commands();

}  // namespace culprit::cli
