#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/mapped_file.h"

struct zip;

namespace culprit::engine {

/// Throws InputError.
class ZipArchive {
 public:
  explicit ZipArchive(const std::filesystem::path& file);

  /// Each name with its index. Of members with the same name the last counts, as in Python's zipfile.
  std::map<std::string, std::size_t> members() const;

  /// Sees a member's first bytes and its whole size, and may throw to spare reading the rest.
  using Preview = std::function<void(std::string_view head, std::size_t size)>;
  static constexpr std::size_t kHeadBytes = 1 << 17;

  /// Reads the member through, to test its checksum. One that is not compressed is then left in the mapped
  /// file, so it may be larger than memory. `name` is for messages.
  SharedBytes read(std::size_t index, const std::string& name, const Preview& preview);

 private:
  std::string name_;
  SharedBytes bytes_;
  std::FILE* stream_;  ///< Owned by `zip_`.
  std::unique_ptr<zip, void (*)(zip*)> zip_;
};

}  // namespace culprit::engine
