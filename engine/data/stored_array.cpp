#include "engine/data/stored_array.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "base/input_error.h"
#include "engine/data/memory.h"

namespace culprit::engine {

using kernels::DType;

static_assert(std::endian::native == std::endian::little);

struct StoredArray::Type {
  std::string_view name;
  std::size_t size;
  DType dtype;
  /// Converts `count` values that lie `step` elements apart. Returns false if one does not fit.
  bool (*convert)(const char* in, std::int64_t step, std::int64_t count, bool big_endian, char* out);
};

namespace {

constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;

template <class From, class To = From>
bool convert(const char* in, std::int64_t step, std::int64_t count, bool big_endian, char* out) {
  for (std::int64_t i = 0; i < count; ++i) {
    From stored;
    std::memcpy(&stored, in + i * step * sizeof(From), sizeof(From));
    if (big_endian) std::ranges::reverse(std::as_writable_bytes(std::span(&stored, 1)));
    const auto value = static_cast<To>(stored);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
    if (std::is_same_v<From, std::uint64_t> && stored > std::numeric_limits<std::int64_t>::max())
      return false;
    std::memcpy(out + i * sizeof(To), &value, sizeof(To));
  }
  return true;
}

// Floating-point values are only moved, so they pass as integers of their size.
constexpr StoredArray::Type kTypes[] = {{"bool", 1, DType::Bool, convert<std::uint8_t, bool>},
                                        {"uint8", 1, DType::UInt8, convert<std::uint8_t>},
                                        {"int8", 1, DType::Int64, convert<std::int8_t, std::int64_t>},
                                        {"uint16", 2, DType::Int64, convert<std::uint16_t, std::int64_t>},
                                        {"int16", 2, DType::Int64, convert<std::int16_t, std::int64_t>},
                                        {"uint32", 4, DType::Int64, convert<std::uint32_t, std::int64_t>},
                                        {"int32", 4, DType::Int32, convert<std::int32_t>},
                                        {"uint64", 8, DType::Int64, convert<std::uint64_t, std::int64_t>},
                                        {"int64", 8, DType::Int64, convert<std::int64_t>},
                                        {"float16", 2, DType::Float16, convert<std::int16_t>},
                                        {"bfloat16", 2, DType::BFloat16, convert<std::int16_t>},
                                        {"float32", 4, DType::Float32, convert<std::int32_t>},
                                        {"float64", 8, DType::Float64, convert<std::int64_t>}};

/// Copies row by row into row-major order.
bool transpose(const StoredArray& array, const char* in, char* out) {
  kernels::Dims rows = array.shape;
  const std::int64_t width = rows.back();
  rows.erase(rows.size() - 1);
  const std::int64_t count = rows.product();
  for (std::int64_t row = 0; row < count; ++row) {
    const kernels::Dims position = kernels::unravel(row, rows);
    std::int64_t first = 0;
    for (int axis = rows.size() - 1; axis >= 0; --axis) first = first * rows[axis] + position[axis];
    char* const to = out + row * width * kernels::size_of(array.type->dtype);
    if (!array.type->convert(in + first * array.type->size, count, width, array.big_endian, to)) return false;
  }
  return true;
}

bool is_transposed(const StoredArray& array) { return array.column_major && array.shape.size() > 1; }

bool is_ready(const StoredArray& array, std::string_view values) {
  if (array.type->name != kernels::name_of(array.type->dtype)) return false;
  if (array.type->dtype == DType::Bool &&
      std::ranges::any_of(values, [](unsigned char byte) { return byte > 1; }))
    return false;
  return (!array.big_endian || array.type->size == 1) && !is_transposed(array);
}

class ConvertingColumn : public Column {
 public:
  ConvertingColumn(StoredArray array, SharedBytes values)
      : array_(std::move(array)), values_(std::move(values)) {}

  DType dtype() const override { return array_.type->dtype; }
  kernels::Dims shape() const override { return array_.shape; }

  void read(std::span<const std::int64_t> samples, std::byte* out) const override {
    const std::int64_t count = array_.shape.product() / array_.shape[0];
    for (const std::int64_t sample : samples) {
      array_.type->convert(values_.view.data() + sample * count * array_.type->size, 1, count,
                           array_.big_endian, reinterpret_cast<char*>(out));
      out += count * kernels::size_of(dtype());
    }
  }

 private:
  StoredArray array_;
  SharedBytes values_;
};

}  // namespace

void refuse_file(const std::string& name, std::string_view cause) {
  throw InputError(fmt::format("{} {}", name, cause), "save or download it again");
}

StoredArray::StoredArray(std::string name, std::string_view type, std::span<const std::int64_t> extents)
    : name(std::move(name)), type(std::ranges::find(kTypes, type, &Type::name)) {
  if (this->type == std::end(kTypes)) {
    throw InputError(fmt::format("{} holds values of type {}, which cannot be read", this->name, type),
                     "save it as plain numbers, such as float32 or int64");
  }
  if (extents.size() > kernels::kMaxRank) {
    throw InputError(fmt::format("{} has {} axes, and a tensor can have at most {}", this->name,
                                 extents.size(), kernels::kMaxRank));
  }
  shape = {extents.begin(), extents.end()};
  std::int64_t room = kMaxElements;
  for (const std::int64_t extent : shape) {
    if (extent < 0 || extent > room) {
      throw InputError(fmt::format("{} is damaged: its header gives the impossible shape {}", this->name,
                                   to_string(shape)));
    }
    room /= std::max<std::int64_t>(extent, 1);
  }
  bytes = shape.product() * this->type->size;
}

void StoredArray::require_bytes(std::size_t found) const {
  if (found == bytes) return;
  refuse_file(name, fmt::format("{}: its header promises {} {} in {} bytes, but there are {}",
                                found < bytes ? "is cut short" : "is longer than it says", type->name,
                                to_string(shape), bytes, found));
}

HostArray StoredArray::decode(const SharedBytes& values) const {
  require_bytes(values.view.size());
  HostArray array{type->dtype, shape, reinterpret_cast<const std::byte*>(values.view.data()), values.owner};
  if (bytes == 0 || is_ready(*this, values.view)) return array;

  const std::shared_ptr<char[]> copy = allocate_for(name, array.bytes());
  const bool fits = is_transposed(*this)
                        ? transpose(*this, values.view.data(), copy.get())
                        : type->convert(values.view.data(), 1, shape.product(), big_endian, copy.get());
  if (!fits) throw InputError(fmt::format("{} holds a uint64 value too large for int64", name));
  array.data = reinterpret_cast<const std::byte*>(copy.get());
  array.owner = copy;
  return array;
}

std::unique_ptr<Column> StoredArray::open(const SharedBytes& values) const {
  require_bytes(values.view.size());
  // A uint64 may not fit, which should not wait for its batch.
  if (is_ready(*this, values.view) || is_transposed(*this) || type->name == "uint64")
    return column_of(decode(values));
  return std::make_unique<ConvertingColumn>(*this, values);
}

}  // namespace culprit::engine
