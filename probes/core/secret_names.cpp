#include "probes/core/secret_names.h"

#include <algorithm>
#include <cctype>
#include <string>
#include <vector>

namespace culprit::probes {
namespace {

// Lists of words, each between spaces.
constexpr std::string_view kCredentials =
    " apikey accesskey accountkey secretkey privatekey auth authorization bearer cookie"
    " credential credentials creds passphrase passwd secrets ";
/// Before `token` or `key`, they make it a credential.
constexpr std::string_view kIssuers =
    " access account admin anthropic api app aws azure client comet deploy encryption gh github gitlab hf hub"
    " huggingface kaggle licence license master mlflow neptune openai private refresh security service"
    " session shared signing ssh storage subscription wandb ";
/// Before `token` or `key`, they make it a part of a model.
constexpr std::string_view kModelWords =
    " audio blank bos class cls end eod eos eot first image label last mask max new next pad padding per"
    " prev sep sos special start stop text unk video ";
/// Before `key`, they make it the name of an entry.
constexpr std::string_view kEntryWords = " cache data dict input loss metric output rng sort state target ";
/// At the end of a name, they say that the value only describes a credential.
constexpr std::string_view kDescriptions = " dir env file len length mode name path stdin type var ";

bool is_among(std::string_view list, const std::string& word) {
  return list.find(' ' + word + ' ') != std::string_view::npos;
}

bool is_lower_case(unsigned char letter) { return std::islower(letter) != 0; }

/// In lower case and without digits: `--wandb.apiKey2` gives wandb, api and key.
std::vector<std::string> words_in_name(std::string_view name) {
  std::vector<std::string> words;
  unsigned char previous = ' ';
  for (const unsigned char letter : name) {
    if (std::isalpha(letter) != 0) {
      if (std::isalpha(previous) == 0 || (is_lower_case(previous) && !is_lower_case(letter)))
        words.emplace_back();
      words.back() += static_cast<char>(std::tolower(letter));
    }
    previous = letter;
  }
  return words;
}

bool names_credential(const std::string& before, const std::string& word) {
  if (word == "token" || word == "tokens" || word == "key" || word == "keys") {
    return is_among(kIssuers, before);
  }
  return word.ends_with("password") || word.ends_with("secret") || is_among(kCredentials, word);
}

}  // namespace

bool is_shell_name(std::string_view name) {
  return name.starts_with('-') || std::ranges::none_of(name, is_lower_case);
}

Secrecy secrecy_of(std::string_view name) {
  const std::vector<std::string> words = words_in_name(name);
  if (words.empty() || is_among(kDescriptions, words.back())) return Secrecy::None;
  std::string before;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (i > 0) before = words[i - 1];
    if (names_credential(before, words[i])) return Secrecy::Certain;
  }

  const std::string& last = words.back();
  const bool is_token = last.ends_with("token");
  if (name == "PWD" || (!is_token && !is_among(" key pass pat pw pwd ", last))) return Secrecy::None;
  if (is_among(kModelWords, before) || (!is_token && is_among(kEntryWords, before))) return Secrecy::Possible;
  return is_token || last == "pwd" || is_shell_name(name) ? Secrecy::Certain : Secrecy::Possible;
}

Secrecy secrecy_in_query(std::string_view name) {
  const std::vector<std::string> words = words_in_name(name);
  const bool signs = !words.empty() && is_among(" code hmac jwt key sig signature ", words.back());
  return signs ? Secrecy::Certain : secrecy_of(name);
}

}  // namespace culprit::probes
