#include "engine/data/numpy.h"

#include <fmt/core.h>
#include <minizip/unzip.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "engine/config/input_error.h"
#include "engine/config/parser.h"
#include "engine/data/memory.h"
#include "engine/data/stored_array.h"

namespace culprit::engine {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kExtension = ".npy";
constexpr std::size_t kMaxNpyHeader = 1 << 16;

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

ast::Dict parse_dict(const std::string& name, std::string_view text) {
  try {
    return std::get<ast::Dict>(parse_expression(text)->node);
  } catch (const InputError& error) {
    refuse_file(name, fmt::format("is damaged: in its header, {}", error.what()));
  }
}

StoredArray read_npy_header(const std::string& name, std::string_view& rest) try {
  const ast::Dict header = parse_dict(name, split_header(name, rest));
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

/// A zip archive, with a cursor on one member.
class Archive {
 public:
  explicit Archive(const std::filesystem::path& file)
      : name_(file), bytes_(map_file(file)), zip_(unzOpen64(file.c_str()), unzClose) {
    if (!zip_) refuse_file(name_, "is cut short, or is not a .npz file");
  }

  /// Moves to the next .npy member. Returns false after the last.
  bool next() {
    for (;;) {
      const int status =
          std::exchange(started_, true) ? unzGoToNextFile(zip_.get()) : unzGoToFirstFile(zip_.get());
      if (status == UNZ_END_OF_LIST_OF_FILE) return false;
      std::array<char, 1024> member{};
      check(status);
      check(unzGetCurrentFileInfo64(zip_.get(), &info_, member.data(), member.size() - 1, nullptr, 0, nullptr,
                                    0));
      key_ = member.data();
      if (!key_.ends_with(kExtension)) continue;
      key_.resize(key_.size() - kExtension.size());
      return true;
    }
  }

  const std::string& key() const { return key_; }

  HostArray read() {
    const std::string part = fmt::format("{}#{}", name_, key_);
    check(unzOpenCurrentFile(zip_.get()));
    if (info_.compression_method == 0) {
      const std::size_t start =
          std::min<std::size_t>(unzGetCurrentFileZStreamPos64(zip_.get()), bytes_.view.size());
      return read_npy(part, {bytes_.view.substr(start, info_.uncompressed_size), bytes_.owner});
    }
    const std::size_t size = info_.uncompressed_size;
    const std::shared_ptr<char[]> room = allocate_for(part, size);
    // The header is checked first, so that a bad one is refused without unpacking the rest.
    const std::size_t head = std::min(size, 2 * kMaxNpyHeader);
    unpack(room.get(), head);
    std::string_view rest(room.get(), head);
    const StoredArray stored = read_npy_header(part, rest);
    const std::size_t start = head - rest.size();
    stored.require_bytes(size - start);
    unpack(room.get() + head, size - head);
    check(unzCloseCurrentFile(zip_.get()));
    return stored.decode({{room.get() + start, size - start}, room});
  }

 private:
  void check(int status) const {
    if (status != UNZ_OK)
      refuse_file(name_, status == UNZ_CRCERROR ? "is damaged: a checksum is wrong"
                                                : "is damaged, and cannot be unpacked");
  }

  void unpack(char* out, std::size_t size) {
    while (size > 0) {
      const int got = unzReadCurrentFile(zip_.get(), out, std::min<std::size_t>(size, 1 << 30));
      if (got <= 0) check(UNZ_BADZIPFILE);
      out += got;
      size -= got;
    }
  }

  std::string name_;
  SharedBytes bytes_;
  std::unique_ptr<void, int (*)(unzFile)> zip_;
  bool started_ = false;
  unz_file_info64 info_{};
  std::string key_;
};

}  // namespace

HostArray read_npy(const std::string& name, SharedBytes file) {
  const StoredArray stored = read_npy_header(name, file.view);
  return stored.decode(file);
}

std::vector<std::string> list_npz(const std::filesystem::path& file) {
  std::vector<std::string> keys;
  for (Archive archive(file); archive.next();) keys.push_back(archive.key());
  return keys;
}

HostArray read_npz(const std::filesystem::path& file, const std::string& key) {
  for (Archive archive(file); archive.next();) {
    if (archive.key() == key) return archive.read();
  }
  throw InputError(fmt::format("{} holds no array `{}`", file.string(), key));
}

}  // namespace culprit::engine
