#include "engine/data/idx.h"

#include <endian.h>
#include <fmt/core.h>
#include <zlib.h>

#include <vector>

#include "base/input_error.h"
#include "engine/data/memory.h"
#include "engine/data/stored_array.h"

namespace culprit::engine {
namespace {

constexpr unsigned kReadAhead = 1 << 18;

/// Empty if the four bytes are not IDX's.
std::string_view type_of(std::string_view magic) {
  if (magic.size() < 4 || magic[0] != 0 || magic[1] != 0) return {};
  switch (magic[2]) {
    case 0x08: return "uint8";
    case 0x09: return "int8";
    case 0x0B: return "int16";
    case 0x0C: return "int32";
    case 0x0D: return "float32";
    case 0x0E: return "float64";
    default: return {};
  }
}

/// zlib reads plain files as well as gzipped ones.
class Stream {
 public:
  explicit Stream(const std::filesystem::path& file)
      : name_(file), file_(gzopen(file.c_str(), "rbe"), gzclose) {
    if (!file_) throw InputError(fmt::format("cannot read {}", name_));
    gzbuffer(file_.get(), kReadAhead);
  }

  bool is_plain() const { return gzdirect(file_.get()) != 0; }

  std::size_t read(void* out, std::size_t size) {
    const std::size_t got = gzfread(out, 1, size, file_.get());
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status != Z_OK) refuse(status == Z_BUF_ERROR ? "is cut short" : "is damaged, and cannot be unpacked");
    return got;
  }

  [[noreturn]] void refuse(std::string_view cause) const { refuse_file(name_, cause); }

 private:
  std::string name_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

StoredArray read_idx_header(const std::string& name, Stream& stream) {
  char magic[4] = {};
  const std::string_view type = type_of({magic, stream.read(magic, sizeof magic)});
  if (type.empty())
    throw InputError(fmt::format("{} is not an IDX file", name),
                     "only IDX files are read gzipped: unpack any other");
  std::vector<std::int64_t> shape(static_cast<unsigned char>(magic[3]));
  for (std::int64_t& extent : shape) {
    std::uint32_t stored = 0;
    if (stream.read(&stored, sizeof stored) != sizeof stored) stream.refuse("is cut short in its header");
    extent = be32toh(stored);
  }
  StoredArray stored(name, type, shape);
  stored.big_endian = true;
  return stored;
}

}  // namespace

bool looks_like_idx(std::string_view content) {
  return content.starts_with("\x1F\x8B") || !type_of(content).empty();
}

std::unique_ptr<Column> read_idx(const std::filesystem::path& file) {
  const SharedBytes content = map_file(file);
  Stream stream(file);
  const StoredArray stored = read_idx_header(file, stream);
  if (stream.is_plain())
    return stored.open({content.view.substr(4 + 4 * stored.shape.size()), content.owner});

  // Asking for one byte more reaches the checksum, and shows up a header that promises too little.
  const std::shared_ptr<char[]> room = allocate_for(file.string(), stored.bytes + 1);
  const std::size_t found = stream.read(room.get(), stored.bytes + 1);
  if (found > stored.bytes) stream.refuse("is longer than its header says");
  return stored.open({{room.get(), found}, room});
}

}  // namespace culprit::engine
