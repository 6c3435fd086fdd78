#include "probes/report/fingerprint.h"

#include <fmt/core.h>

#include <cctype>

namespace culprit::probes {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// A config's block or entry without the indices in its pointer, or a script's name without its folder.
std::string container(const Site& site) {
  if (site.pointer.empty()) return site.line == 0 ? "" : site.file.substr(site.file.rfind('/') + 1);
  std::string path;
  for (const char letter : site.pointer) {
    if (!is_digit(letter) || !path.ends_with('/')) path += letter;
  }
  return site.pointer.starts_with("/phases/") ? path + site.phase : path;
}

/// The code at the site, without spaces. A named entry of a config is known by its pointer alone.
std::string code(const Site& site) {
  const std::string last = site.pointer.substr(site.pointer.rfind('/') + 1);
  if (!last.empty() && !is_digit(last.front())) return {};
  const bool whole_line = site.end_column <= site.column;
  std::string text;
  int column = 0;
  for (const unsigned char byte : site.source) {
    if ((byte & 0xC0) != 0x80) ++column;  // UTF-8 continuation bytes belong to the character before.
    const bool inside = whole_line || (column >= site.column && column < site.end_column);
    if (inside && std::isspace(byte) == 0 && byte != ',') text += static_cast<char>(byte);
  }
  return text;
}

}  // namespace

std::string fingerprint(std::string_view rule, const Site& cause, std::string_view identity) {
  const std::string key = fmt::format("{}\n{}\n{}\n{}\n{}\n{}", rule, container(cause), code(cause),
                                      cause.module, cause.op, identity);
  // FNV-1a. Users keep fingerprints in files, so this cannot be std::hash, which may change.
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : key) hash = (hash ^ byte) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

bool is_fingerprint(std::string_view text) {
  return text.size() == 16 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace culprit::probes
