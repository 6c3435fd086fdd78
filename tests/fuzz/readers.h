// One way into each reader, for libFuzzer and for the seeded mutation test.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/input_error.h"
#include "engine/data/column.h"
#include "engine/data/idx.h"
#include "engine/data/image.h"
#include "engine/data/numpy.h"
#include "engine/data/resample.h"
#include "engine/data/safetensors.h"
#include "engine/data/table.h"
#include "engine/syntax/parser.h"
#include "tests/support/scratch.h"

namespace culprit::testing {

/// Reads the last sample, which lies furthest into the file.
inline void touch(const engine::Column& column) {
  const kernels::Dims shape = column.shape();
  if (shape.empty() || shape.product() == 0) return;
  std::vector<std::byte> sample(shape.product() / shape[0] * size_of(column.dtype()));
  column.read(std::vector{shape[0] - 1}, sample.data());
}

inline std::vector<std::string> lines_in(std::string_view text) {
  std::vector<std::string> lines(1);
  for (const char c : text) c == '\n' ? lines.emplace_back() : lines.back() += c;
  return lines;
}

/// Whether the reader for this extension accepts the bytes. Any exception but InputError is our fault.
inline bool accepts(std::string_view extension, std::string_view bytes) try {
  using namespace engine;
  static const Scratch scratch;
  if (extension == "json") {
    parse_config(std::string(bytes), scratch.folder() / "model.json");
  } else if (extension == "code") {
    parse_block(lines_in(bytes));
  } else if (extension == "csv") {
    touch(*read_table("file", bytes, bytes.size() % 2 == 0 ? "age:income" : "label").column);
  } else if (extension == "npy") {
    touch(*read_npy("file", {bytes}));
  } else if (extension == "safetensors") {
    for (const auto& [key, array] : read_safetensors("file", {bytes})) touch(*column_of(array));
  } else if (extension == "npz") {
    const auto file = scratch.write("file", bytes);
    for (const std::string& key : list_npz(file)) touch(*read_npz(file, key));
  } else if (extension == "idx" || extension == "gz") {
    touch(*read_idx(scratch.write("file", bytes)));
  } else {
    constexpr std::size_t kHeight = 5, kWidth = 9;
    std::vector<float> colors(3 * kHeight * kWidth);
    std::vector<std::int64_t> indices(kHeight * kWidth);
    resample_colors(decode_image("file", bytes, Pixels::Colors), 3, kHeight, kWidth, colors.data());
    resample_indices(decode_image("file", bytes, Pixels::Indices), kHeight, kWidth, indices.data());
  }
  return true;
} catch (const InputError&) {
  return false;
}

}  // namespace culprit::testing
