#pragma once

#include <cstring>
#include <numeric>
#include <vector>

#include "base/mapped_file.h"
#include "engine/data/column.h"
#include "tests/support/catch.h"
#include "tests/support/input_error.h"
#include "tests/support/scratch.h"

namespace culprit::testing {

inline const std::filesystem::path kFormats = CULPRIT_SOURCE_DIR "/testdata/formats";

inline std::string sample_file(const std::string& name) {
  return std::string(map_file(kFormats / name).view);
}

/// Opens the value of a config's `data`, as if the config were in `folder`.
inline auto open_data(const std::filesystem::path& folder, const std::string& data) {
  const std::string text =
      R"({"objects": {}, "phases": [{"name": "a", "data": "train"}], "data": )" + data + "}";
  return engine::open_columns(engine::parse_config(text, folder / "model.json").data);
}

inline auto open_split(const std::filesystem::path& folder, const std::string& columns) {
  return std::move(open_data(folder, R"({"train": {"batch_size": 1, "columns": {)" + columns + "}}}")[0]);
}

inline std::unique_ptr<engine::Column> open_path(const std::filesystem::path& folder,
                                                 const std::string& path) {
  return std::move(open_split(folder, R"("x": ")" + path + '"')[0]);
}

template <class T>
std::vector<double> read_as(const engine::Column& column) {
  std::vector<std::int64_t> samples(column.shape()[0]);
  std::iota(samples.begin(), samples.end(), 0);
  std::vector<T> values(column.shape().product());
  column.read(samples, reinterpret_cast<std::byte*>(values.data()));
  return {values.begin(), values.end()};
}

/// Gives the bits of a half-precision value.
inline std::vector<double> values_of(const engine::Column& column) {
  switch (column.dtype()) {
    case kernels::DType::Float32: return read_as<float>(column);
    case kernels::DType::Float64: return read_as<double>(column);
    case kernels::DType::Int32: return read_as<std::int32_t>(column);
    case kernels::DType::Int64: return read_as<std::int64_t>(column);
    default:
      return size_of(column.dtype()) == 1 ? read_as<std::uint8_t>(column) : read_as<std::uint16_t>(column);
  }
}

/// The message and the help of the InputError that `action` throws.
inline std::string complaint(const auto& action) {
  const InputError error = refusal_of(action);
  return error.what() + ("; " + error.help);
}

}  // namespace culprit::testing
