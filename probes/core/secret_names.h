#pragma once

#include <cstdint>
#include <string_view>

namespace culprit::probes {

/// What the name of a variable, flag, key or header says of its value.
enum class Secrecy : std::uint8_t {
  None,      ///< `max_tokens`, `tokenizer`, `token_file`
  Possible,  ///< `key`, `pad_token`: a credential only if the value looks like one.
  Certain,   ///< `HF_TOKEN`, `--api-key`, `clientSecret`
};

Secrecy secrecy_of(std::string_view name);

/// The same for a parameter in a URL's query, where `key` and `sig` mean nothing else.
Secrecy secrecy_in_query(std::string_view name);

/// Whether the name is written as a flag or an environment variable is, and so is no keyword argument.
bool is_shell_name(std::string_view name);

}  // namespace culprit::probes
