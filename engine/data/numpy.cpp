#include "engine/data/numpy.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <utility>

#include "base/input_error.h"
#include "engine/data/stored_array.h"
#include "engine/data/zip_archive.h"
#include "engine/syntax/parser.h"

namespace culprit::engine {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kExtension = ".npy";
constexpr std::size_t kMaxNpyHeader = 1 << 16;
static_assert(kMaxNpyHeader < ZipArchive::kHeadBytes);

/// Splits off the header, a Python dict, and leaves `rest` at the values.
std::string_view split_header(const std::string& name, std::string_view& rest) {
  if (!rest.starts_with(kMagic) || rest.size() < kMagic.size() + 6) refuse_file(name, "is not a .npy file");
  const int version = static_cast<unsigned char>(rest[kMagic.size()]);
  if (version < 1 || version > 3)
    refuse_file(name, fmt::format("is of the unknown .npy version {}", version));
  std::uint32_t length = 0;
  const std::size_t width = version == 1 ? 2 : 4;
  std::memcpy(&length, rest.data() + kMagic.size() + 2, width);
  rest.remove_prefix(kMagic.size() + 2 + width);
  if (length > std::min(rest.size(), kMaxNpyHeader)) {
    refuse_file(name, fmt::format("is cut short or damaged: it announces a header of {} bytes", length));
  }
  const std::string_view header = rest.substr(0, length);
  rest.remove_prefix(length);
  return header;
}

/// Throws std::bad_variant_access if the expression is something else.
template <class T>
const T& literal(const ast::Expr& expr) {
  return std::get<T>(std::get<ast::Literal>(expr.node).value);
}

/// "<f4" is "float32".
std::string type_name(std::string_view code) {
  const std::string_view kind = code.substr(std::min(code.find_first_not_of("<>|="), code.size()));
  if (kind == "b1") return "bool";
  if (kind.starts_with('O')) return "object (pickled)";
  if (kind.starts_with('U') || kind.starts_with('S')) return "string";
  for (const auto& [letter, family] :
       {std::pair{'f', "float"}, {'i', "int"}, {'u', "uint"}, {'c', "complex"}}) {
    if (kind.size() == 2 && kind[0] == letter) return fmt::format("{}{}", family, 8 * (kind[1] - '0'));
  }
  return fmt::format("`{}`", code);
}

/// Python 2 wrote a shape as `(64L, 4L)`.
std::string without_long_suffixes(std::string_view header) {
  std::string text(header);
  for (std::size_t i = 1; i < text.size(); ++i) {
    if (text[i] == 'L' && std::isdigit(static_cast<unsigned char>(text[i - 1])) != 0) text[i] = ' ';
  }
  return text;
}

ast::Dict parse_dict(const std::string& name, std::string_view text) {
  try {
    return std::get<ast::Dict>(parse_expression(text)->node);
  } catch (const InputError& error) {
    refuse_file(name, fmt::format("is damaged: in its header, {}", error.what()));
  }
}

StoredArray read_npy_header(const std::string& name, std::string_view& rest) try {
  const ast::Dict header = parse_dict(name, without_long_suffixes(split_header(name, rest)));
  const auto field = [&](std::string_view wanted) -> const ast::Expr& {
    for (const auto& [key, value] : header.items) {
      if (literal<std::string>(*key) == wanted) return *value;
    }
    refuse_file(name, fmt::format("is damaged: its header has no `{}`", wanted));
  };
  if (std::holds_alternative<ast::List>(field("descr").node)) {
    throw InputError(fmt::format("{} holds records with named fields", name),
                     "save each field as an array of its own");
  }
  std::vector<std::int64_t> shape;
  for (const ast::ExprPtr& extent : std::get<ast::Tuple>(field("shape").node).items) {
    shape.push_back(literal<std::int64_t>(*extent));
  }
  const auto& code = literal<std::string>(field("descr"));
  StoredArray stored(name, type_name(code), shape);
  stored.big_endian = code.starts_with('>');
  stored.column_major = literal<bool>(field("fortran_order"));
  return stored;
} catch (const std::bad_variant_access&) {
  refuse_file(name, "is damaged: its header gives no valid type, order and shape");
}

}  // namespace

std::unique_ptr<Column> read_npy(const std::string& name, SharedBytes file) {
  const StoredArray stored = read_npy_header(name, file.view);
  return stored.open(file);
}

std::vector<std::string> list_npz(const std::filesystem::path& file) {
  std::vector<std::string> keys;
  for (const auto& [member, index] : ZipArchive(file).members()) {
    if (member.ends_with(kExtension)) keys.push_back(member.substr(0, member.size() - kExtension.size()));
  }
  return keys;
}

std::unique_ptr<Column> read_npz(const std::filesystem::path& file, const std::string& key) {
  ZipArchive archive(file);
  const auto members = archive.members();
  // As in NumPy, a member named `x` comes before `x.npy`.
  const auto member = members.find(members.contains(key) ? key : key + std::string(kExtension));
  if (member == members.end()) throw InputError(fmt::format("{} holds no array `{}`", file.string(), key));

  const std::string part = fmt::format("{}#{}", file.string(), key);
  const auto check_header = [&](std::string_view head, std::size_t size) {
    std::string_view rest = head;
    const StoredArray stored = read_npy_header(part, rest);
    stored.require_bytes(size - (head.size() - rest.size()));
  };
  return read_npy(part, archive.read(member->second, part, check_header));
}

}  // namespace culprit::engine
