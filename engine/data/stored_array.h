// What the array formats share: a header that describes values, and the values.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/mapped_file.h"
#include "engine/data/column.h"

namespace culprit::engine {

/// Throws the InputError for a damaged file. `cause` follows its name, as in "is cut short".
[[noreturn]] void refuse_file(const std::string& name, std::string_view cause);

/// How a file stores an array.
struct StoredArray {
  /// `name` is that of the file, or of the part of it, for messages. `type` is a name such as "int16".
  /// Throws InputError if no machine could hold such an array.
  StoredArray(std::string name, std::string_view type, std::span<const std::int64_t> extents);

  /// Throws InputError unless this is the size that the header promised.
  void require_bytes(std::size_t found) const;

  /// Uses the bytes in place where it can. Integer types that the engine lacks become int64.
  HostArray decode(const SharedBytes& values) const;

  /// The same values, converted batch by batch where that can be, so that they take no memory.
  std::unique_ptr<Column> open(const SharedBytes& values) const;

  struct Type;
  std::string name;
  const Type* type;
  kernels::Dims shape;
  std::size_t bytes;
  bool big_endian = false;
  bool column_major = false;
};

}  // namespace culprit::engine
