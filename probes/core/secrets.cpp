#include "probes/core/secrets.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "probes/core/secret_names.h"

namespace culprit::probes {
namespace {

// Each finder gives views into its text, in order. To stay linear, it looks far ahead only for the end of
// a secret, and goes on from there.
using Text = std::string_view;
using Secrets = std::vector<Text>;

constexpr std::size_t kLookAround = 200;
constexpr Text kMask = "***";
constexpr Text kShellWordEnds = " \t\r\n\"'`;&|";

bool is_one_of(char letter, Text letters) { return letters.find(letter) != Text::npos; }
bool is_alphanumeric(unsigned char letter) { return std::isalnum(letter) != 0; }
bool starts_with_one_of(Text text, Text letters) { return !text.empty() && is_one_of(text.front(), letters); }

/// The letters, digits and `others` that the text begins with.
Text leading_word(Text text, Text others) {
  const auto belongs = [&](char letter) { return is_alphanumeric(letter) || is_one_of(letter, others); };
  return {text.begin(), std::ranges::find_if_not(text, belongs)};
}

Text without_leading(Text text, Text letters) {
  return text.substr(std::min(text.find_first_not_of(letters), text.size()));
}

/// What comes after `part`, which is a view into `text`.
Text text_after(Text text, Text part) { return text.substr(part.data() + part.size() - text.data()); }

/// Up to the first of `ends`, and without the backslashes that escape it.
Text text_until(Text text, Text ends) {
  text = text.substr(0, text.find_first_of(ends));
  return text.substr(0, text.find_last_not_of('\\') + 1);
}

/// Whether the text begins with a long run of both letters and digits, as no word does.
bool looks_generated(Text text) {
  const Text run = leading_word(text, "+-");
  const auto digits =
      std::ranges::count_if(run, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  return run.size() >= 16 && digits >= 2 && digits < std::ssize(run);
}

struct TokenShape {
  Text prefix;
  Text punctuation;  ///< What the rest may hold besides letters and digits.
  std::size_t least = 16;
};

constexpr std::array kTokenShapes{
    TokenShape{"hf_", ""},
    TokenShape{"api_org_", ""},
    TokenShape{"ghp_", ""},
    TokenShape{"gho_", ""},
    TokenShape{"ghu_", ""},
    TokenShape{"ghs_", ""},
    TokenShape{"ghr_", ""},
    TokenShape{"github_pat_", "_"},
    TokenShape{"glpat-", "_-"},
    TokenShape{"sk-", "_-", 20},
    TokenShape{"sk_live_", ""},
    TokenShape{"gsk_", ""},
    TokenShape{"nvapi-", "_-"},
    TokenShape{"wandb_v1_", "_-"},
    TokenShape{"AKIA", ""},
    TokenShape{"ASIA", ""},
    TokenShape{"AIza", "_-", 30},
    TokenShape{"ya29.", "_-."},
    TokenShape{"xoxb-", "-"},
    TokenShape{"xoxp-", "-"},
    TokenShape{"pypi-AgE", "_-"},
    TokenShape{"dapi", "", 32},
    TokenShape{"eyJ", "_-.=", 30},
    TokenShape{"Bearer ", "_-.~+/=", 6},
    TokenShape{"hooks.slack.com/services/", "/"},
    TokenShape{"discord.com/api/webhooks/", "/_-"},
    TokenShape{"PRIVATE KEY-----", "+/=\\\n"},
};

Secrets find_shaped_tokens(Text text) {
  Secrets secrets;
  for (Text rest = text; !rest.empty();) {
    Text passed = rest.substr(0, std::max<std::size_t>(leading_word(rest, "").size(), 1));
    for (const auto& [prefix, punctuation, least] : kTokenShapes) {
      if (rest.front() != prefix.front() || !rest.starts_with(prefix)) continue;
      const Text token = leading_word(rest.substr(prefix.size()), punctuation);
      if (token.size() >= least) passed = secrets.emplace_back(token);
    }
    rest = text_after(text, passed);
  }
  return secrets;
}

/// In what follows `scheme://`. A password may hold a bare `/` or `@`, and a token may stand for the user.
Text url_credential(Text url, bool is_http) {
  url = text_until(url, " \t\r\n\"'");
  const std::size_t colon = url.find(':'), path = url.find_first_of("/?#");
  const bool has_password =
      colon < path && !starts_with_one_of(without_leading(url.substr(colon + 1), "0123456789"), "/");
  std::size_t at = url.substr(0, path).rfind('@');
  if (at == Text::npos && has_password) at = url.find('@');
  if (at == Text::npos) return {};
  if (looks_generated(url) || (is_http && colon > at)) return url.substr(0, at);
  return colon < at ? url.substr(colon + 1, at - colon - 1) : Text();
}

Secrets find_url_credentials(Text text) {
  Secrets secrets;
  for (std::size_t mark = text.find("://"); mark != Text::npos;) {
    const Text scheme = text.substr(0, mark);
    const std::size_t start = mark + 3;
    mark = text.find("://", start);
    const Text credential = url_credential(text.substr(start, mark - start),
                                           scheme.ends_with("http") || scheme.ends_with("https"));
    if (!credential.empty()) secrets.push_back(credential);
  }
  return secrets;
}

/// The opening of the string literal that the text begins with, such as `"`, `f'` or, within JSON, `\"`.
Text opening_quote(Text text) {
  for (const Text within_shell_quotes : {R"('"'"')", R"('\'')"}) {
    if (text.starts_with(within_shell_quotes)) return text.substr(0, within_shell_quotes.size());
  }
  const Text quote = without_leading(text.substr(starts_with_one_of(text, "bfru") ? 1 : 0), "\\");
  if (!starts_with_one_of(quote, "\"'")) return {};
  const bool is_triple = quote.starts_with("\"\"\"") || quote.starts_with("'''");
  return text.substr(0, text.size() - quote.size() + (is_triple ? 3 : 1));
}

/// What the literal holds. One that is not closed ends with its line.
Text literal_content(Text text) {
  const Text opening = opening_quote(text), closing = without_leading(opening, "bfru");
  const Text content = text.substr(opening.size());
  const std::size_t escapes = closing.find_first_not_of('\\');
  std::size_t end = 0;
  for (std::size_t backslashes = 0; end < content.size() && content[end] != '\n'; ++end) {
    // Each level of quoting doubles the backslashes, and adds one before a quote.
    if (content.substr(end).starts_with(closing.substr(escapes)) &&
        backslashes % (2 * escapes + 2) == escapes) {
      return content.substr(0, end - escapes);
    }
    backslashes = content[end] == '\\' ? backslashes + 1 : 0;
  }
  return content.substr(0, end);
}

/// How a name is tied to its value.
enum class Binding : std::uint8_t {
  None,
  Shell,   ///< `name=value` or `--name value`
  Header,  ///< `Name: value`
  Code,    ///< `name = value` or `"name": value`, where only a literal is a secret.
};

struct BoundValue {
  Binding binding = Binding::None;
  Text value;  ///< From its start to the end of the text.
};

/// `f(token=token)` and `token=logits.argmax()` are Python, though they are written as in a shell.
bool is_expression(Text before, Text value) {
  const Text rest = text_after(value, leading_word(value, "_."));
  if (starts_with_one_of(rest, "([") || before.ends_with('(')) return true;
  before = before.substr(0, before.find_last_not_of(' ') + 1);
  const bool in_call = before.empty() || before.ends_with(',');
  return in_call && (rest.starts_with(')') || rest.starts_with(", ") || rest == ",");
}

/// As in `getenv("token", "x")` and `["--token", "x"]`, but not the names `["token", "mask"]`.
bool is_first_of_pair(Text name, Text before) {
  if (!before.ends_with('"') && !before.ends_with('\'')) return false;
  return is_shell_name(name) || before.substr(0, before.find_last_not_of("\\\"'") + 1).ends_with('(');
}

/// In the arguments that follow the flag in `add_argument("--token", type=str, default="x")`.
Text default_among(Text arguments) {
  constexpr Text kKeyword = "default=";
  const std::size_t at = text_until(arguments.substr(0, kLookAround), ")\n").find(kKeyword);
  return at == Text::npos ? arguments : arguments.substr(at + kKeyword.size());
}

BoundValue value_bound_to(Text name, Text before, Text after) {
  const Text unquoted = without_leading(after, "\\\"']");
  const bool is_quoted = unquoted.size() < after.size();
  const Text sign = without_leading(unquoted, " \t");
  if (starts_with_one_of(sign, "=:") ||
      (is_quoted && sign.starts_with(',') && is_first_of_pair(name, before))) {
    const Text value =
        without_leading(sign.substr(sign.starts_with(":=") || sign.starts_with("== ") ? 2 : 1), " \t");
    if (after.starts_with('=') && value.size() + 1 == after.size()) {
      return {is_shell_name(name) || !is_expression(before, value) ? Binding::Shell : Binding::Code, value};
    }
    if (sign.starts_with(',')) return {Binding::Code, default_among(value)};
    if (!after.starts_with(':')) return {Binding::Code, value};
    const Text after_type = text_after(value, leading_word(value, "_.[]| "));
    if (after_type.starts_with("= ")) return {Binding::Code, after_type.substr(2)};
    // As in "unexpected token: x" and "cannot read data/secrets: no such file".
    const bool is_prose = name == "token" || name.find('.') != Text::npos || before.ends_with('/');
    return {is_prose ? Binding::Code : Binding::Header, value};
  }
  const Text value = without_leading(sign, " \t\\\n");
  const bool is_flag = name.starts_with('-') && sign.size() < unquoted.size();
  if (!is_flag && !(after.starts_with(' ') && looks_generated(sign))) return {};
  if (value.starts_with("--")) return {};
  return {Binding::Shell, sign.starts_with("\\\n") ? value : sign};
}

/// The secret at the start of a value whose name has the given secrecy.
Text secret_in(const BoundValue& bound, Secrecy secrecy) {
  const auto& [binding, value] = bound;
  const Text opening = opening_quote(value), content = value.substr(opening.size());
  if (binding == Binding::None || (secrecy == Secrecy::Possible && !looks_generated(content))) return {};
  if (!opening.empty()) {
    // In `print("token:", x)` the quote closes a string.
    const bool closes = content.starts_with(", ") || content.starts_with(" + ") || content == ")";
    return closes ? Text() : literal_content(value);
  }
  if (binding == Binding::Header) return text_until(value, "\r\n\"'");
  return binding == Binding::Shell || looks_generated(value) ? text_until(value, kShellWordEnds) : Text();
}

bool takes_user_and_password(Text flag) { return flag == "-u" || flag == "--user"; }

/// The password in `user:password`, as curl takes it. Docker's `uid:gid` has none.
Text password_after_user(Text value) {
  const Text rest = text_after(value, leading_word(value, "_-.@"));
  if (!rest.starts_with(':') || rest.starts_with("://") || starts_with_one_of(value, "0123456789")) return {};
  return rest.substr(1);
}

/// The key in `wandb login --relogin key`.
Text key_after_flags(Text arguments) {
  Text value = without_leading(arguments, " ");
  while (value.starts_with('-')) value = without_leading(text_after(value, leading_word(value, "-")), " ");
  return secret_in({Binding::Shell, value}, Secrecy::Certain);
}

/// Whether `-p` gives a password here. To most programs it is a port.
bool takes_password_as_p(Text before) {
  before.remove_prefix(before.size() - std::min(before.size(), kLookAround));
  const Text command = before.substr(before.find_last_of(";&|\n") + 1);
  return command.ends_with("sshpass ") || command.find(" login ") != Text::npos;
}

/// A vocabulary's token is written `<pad>` or `[CLS]`, and a config's layer `"token": "Embedding(9, 4)"`.
bool is_part_of_model(Text name, Text value) {
  if (is_shell_name(name) || (!name.ends_with("token") && !name.ends_with("key"))) return false;
  value = without_leading(value, "\\\"'");
  return starts_with_one_of(value, "<[") || text_after(value, leading_word(value, "_.")).starts_with('(');
}

Text secret_named(Text name, Text before, Text after) {
  if (name == "login" && before.ends_with("wandb ")) return key_after_flags(after);
  if (name == "-p" && takes_password_as_p(before)) {
    return secret_in({Binding::Shell, without_leading(after, " ")}, Secrecy::Certain);
  }
  if (takes_user_and_password(name)) {
    return text_until(password_after_user(without_leading(after, " =\"'")), kShellWordEnds);
  }
  const BoundValue bound = value_bound_to(name, before, after);
  if (bound.binding == Binding::None) return {};
  const bool in_query = before.ends_with('?') || before.ends_with('&') || before.ends_with("&amp;");
  const Secrecy secrecy = in_query ? secrecy_in_query(name) : secrecy_of(name);
  if (secrecy == Secrecy::None) return {};
  return is_part_of_model(name, bound.value) ? Text() : secret_in(bound, secrecy);
}

/// As in `login("key")`, `HTTPBasicAuth("me", "password")` and `auth=("me", "password")`.
bool opens_credentials(Text name, Text after) {
  if (after.starts_with('(')) return name == "login" || name.ends_with(".login") || name.ends_with("Auth");
  return name == "auth" && without_leading(after, " =").starts_with('(');
}

/// Adds the string literals up to the next bracket, and gives the text from there on.
Text take_literals(Text arguments, Secrets& secrets) {
  while (!arguments.empty() && !starts_with_one_of(arguments, "()[]{}\n")) {
    std::size_t passed = std::max<std::size_t>(arguments.find_first_not_of('\\'), 1);
    if (const Text opening = opening_quote(arguments); !opening.empty()) {
      const Text content = secrets.emplace_back(literal_content(arguments));
      passed = opening.size() + content.size() + without_leading(opening, "bfru").size();
    }
    arguments.remove_prefix(std::min(passed, arguments.size()));
  }
  return arguments;
}

Secrets find_named_values(Text text) {
  Secrets secrets;
  for (Text rest = text; !rest.empty();) {
    const Text name = leading_word(rest, "_-.");
    const Text before = text.substr(0, text.size() - rest.size());
    rest.remove_prefix(std::max<std::size_t>(name.size(), 1));
    if (name.empty()) continue;
    if (opens_credentials(name, rest)) {
      rest = take_literals(rest.substr(rest.find('(') + 1), secrets);
    } else if (const Text secret = secret_named(name, before, rest); !secret.empty()) {
      rest = text_after(text, secrets.emplace_back(secret));
    }
  }
  return secrets;
}

/// One `*` for each character. Lines stay lines.
std::string stars_for(Text secret) {
  std::string stars;
  for (const unsigned char byte : secret) {
    const bool continues_character = (byte & 0xC0) == 0x80;
    if (!continues_character) stars += byte == '\n' ? '\n' : '*';
  }
  return stars;
}

std::string replace_secrets(std::string text, std::string (*mask)(Text)) {
  for (const auto find : {find_shaped_tokens, find_url_credentials, find_named_values}) {
    std::string masked;
    Text rest = text;
    for (const Text secret : find(text)) {
      masked.append(rest.data(), secret.data()).append(mask(secret));
      rest = text_after(rest, secret);
    }
    text = masked.append(rest);
  }
  return text;
}

/// The value that runs to the end of the argument, whatever spaces and quotes it holds, if that is a secret.
Text secret_argument(Text previous, Text argument) {
  const bool is_flag = previous.starts_with('-');
  if (leading_word(previous, "_-.") == previous && !argument.starts_with("--")) {
    if (takes_user_and_password(previous)) return password_after_user(argument);
    const Secrecy secrecy = secrecy_of(previous);
    if (is_flag && secrecy == Secrecy::Certain) return argument;
    if (secrecy != Secrecy::None && looks_generated(argument)) return argument;
    const bool is_script =
        is_flag && !previous.starts_with("--") && previous.ends_with('c');  // As in `bash -lc`.
    if (is_script) return {};
  }
  const Text name = leading_word(argument, "_-.+"), rest = argument.substr(name.size());
  return rest.starts_with('=') && secrecy_of(name) == Secrecy::Certain ? rest.substr(1) : Text();
}

}  // namespace

std::string mask_secrets(std::string_view text) { return replace_secrets(std::string(text), stars_for); }

std::vector<std::string> mask_secrets(std::span<const std::string> command) {
  std::vector<std::string> masked;
  Text previous;
  for (const std::string& argument : command) {
    std::string shown = argument;
    const bool is_password =
        previous == "-p" && masked.size() > 1 && masked[masked.size() - 2].ends_with("sshpass");
    if (const Text secret = is_password ? Text(argument) : secret_argument(previous, argument);
        !secret.empty()) {
      shown.replace(argument.size() - secret.size(), secret.size(), kMask);
    }
    masked.push_back(replace_secrets(std::move(shown), [](Text /*secret*/) { return std::string(kMask); }));
    previous = argument;
  }
  return masked;
}

void mask_path(std::string& path) {
  if (path.find("://") != path.npos || path.find(' ') != path.npos) path = mask_secrets(path);
}

}  // namespace culprit::probes
