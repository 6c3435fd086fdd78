#include "engine/data/zip_archive.h"

#include <fmt/core.h>
#include <zip.h>

#include <algorithm>
#include <new>
#include <utility>

#include "base/input_error.h"
#include "base/interrupt.h"
#include "engine/data/memory.h"
#include "engine/data/stored_array.h"

namespace culprit::engine {
namespace {

/// Unpacks one member, from its start to its end.
class MemberStream {
 public:
  MemberStream(zip_t* archive, std::size_t index, std::string name)
      : name_(std::move(name)), file_(zip_fopen_index(archive, index, 0), zip_fclose) {
    if (!file_) refuse_file(name_, fmt::format("cannot be unpacked: {}", zip_strerror(archive)));
  }

  void read(char* out, std::size_t count) {
    while (count > 0) {
      check_interrupt();
      const std::size_t got = read_some(out, count);
      if (got == 0) refuse_file(name_, "is cut short");
      out += got;
      count -= got;
    }
  }

  void skip(std::size_t count) {
    std::string piece(ZipArchive::kHeadBytes, '\0');
    for (; count > piece.size(); count -= piece.size()) read(piece.data(), piece.size());
    read(piece.data(), count);
  }

  /// libzip tests the checksum when it is asked for more than there is.
  void finish() {
    if (char more = 0; read_some(&more, 1) != 0) refuse_file(name_, "is longer than the archive says");
  }

 private:
  std::size_t read_some(char* out, std::size_t count) {
    // zlib counts in 32 bits.
    const zip_int64_t got = zip_fread(file_.get(), out, std::min<std::size_t>(count, 1 << 30));
    if (got < 0) refuse_file(name_, fmt::format("is damaged: {}", zip_file_strerror(file_.get())));
    return got;
  }

  std::string name_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_;
};

}  // namespace

ZipArchive::ZipArchive(const std::filesystem::path& file)
    : name_(file),
      bytes_(map_file(file)),
      stream_(std::fopen(file.c_str(), "rbe")),
      zip_(nullptr, zip_discard) {
  if (stream_ == nullptr) throw InputError(fmt::format("cannot read {}", name_));
  zip_source_t* const source = zip_source_filep_create(stream_, 0, -1, nullptr);
  if (source == nullptr) throw std::bad_alloc();
  zip_.reset(zip_open_from_source(source, ZIP_RDONLY, nullptr));
  if (zip_) return;
  zip_source_free(source);
  refuse_file(name_, "is cut short, or is no zip archive");
}

std::map<std::string, std::size_t> ZipArchive::members() const {
  std::map<std::string, std::size_t> indices;
  for (zip_int64_t index = 0; index < zip_get_num_entries(zip_.get(), 0); ++index) {
    const char* const name = zip_get_name(zip_.get(), index, 0);
    if (name == nullptr) refuse_file(name_, fmt::format("is damaged: {}", zip_strerror(zip_.get())));
    indices[name] = index;
  }
  return indices;
}

SharedBytes ZipArchive::read(std::size_t index, const std::string& name, const Preview& preview) {
  MemberStream member(zip_.get(), index, name);
  zip_stat_t entry{};
  zip_stat_index(zip_.get(), index, 0, &entry);  // Cannot fail for a member that opened.
  std::string head(std::min<std::size_t>(entry.size, kHeadBytes), '\0');
  member.read(head.data(), head.size());
  preview(head, entry.size);
  const std::size_t rest = entry.size - head.size();

  if (entry.comp_method == ZIP_CM_STORE) {
    member.skip(rest);
    member.finish();
    // libzip has no call that tells where a member lies, but the stream now stands at its end.
    return {bytes_.view.substr(ftello(stream_) - entry.size, entry.size), bytes_.owner};
  }
  const std::shared_ptr<char[]> room = allocate_for(name, entry.size);
  member.read(std::ranges::copy(head, room.get()).out, rest);
  member.finish();
  return {{room.get(), entry.size}, room};
}

}  // namespace culprit::engine
