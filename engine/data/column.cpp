#include "engine/data/column.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/input_error.h"
#include "engine/data/array_column.h"
#include "engine/data/idx.h"
#include "engine/data/image_folders.h"
#include "engine/data/numpy.h"
#include "engine/data/safetensors.h"
#include "engine/data/stored_array.h"
#include "engine/data/table.h"
#include "engine/data/text.h"

namespace culprit::engine {
namespace {

/// The array that a column picks from a container. It need not name the only one.
std::string choose_key(const ColumnConfig& column, const std::vector<std::string>& keys) {
  if (column.key.empty() && keys.size() == 1) return keys[0];
  if (std::ranges::find(keys, column.key) != keys.end()) return column.key;
  const std::string file = column.file;
  if (keys.empty()) throw InputError(fmt::format("{} holds no arrays", file));
  throw InputError(column.key.empty() ? fmt::format("{} holds several arrays: name one after a `#`", file)
                                      : fmt::format("{} holds no array `{}`", file, column.key),
                   suggest_or_list(column.key, keys));
}

HostArray pick_safetensor(const ColumnConfig& column, const SharedBytes& content) {
  const auto arrays = read_safetensors(column.file, content);
  std::vector<std::string> keys;
  keys.reserve(arrays.size());
  for (const auto& [key, array] : arrays) keys.push_back(key);
  return arrays.at(choose_key(column, keys));
}

std::unique_ptr<Column> read_array(const ColumnConfig& column, const SharedBytes& content) {
  const std::string file = column.file, extension = extension_of(column.file);
  if (extension == ".safetensors") return column_of(pick_safetensor(column, content));
  if (extension == ".npz") return read_npz(column.file, choose_key(column, list_npz(column.file)));
  if (extension != ".npy" && !looks_like_idx(content.view)) {
    throw InputError(fmt::format("{} is in no format that a column can have", file),
                     "save it as .npy, .npz, .safetensors, .csv, .tsv or IDX");
  }
  if (!column.key.empty()) {
    throw InputError(fmt::format("{} holds one array, with no name", file),
                     fmt::format("remove `#{}`", column.key));
  }
  return extension == ".npy" ? read_npy(file, content) : read_idx(column.file);
}

std::unique_ptr<Column> open_file(const ColumnConfig& column) {
  const std::string file = column.file;
  if (std::error_code ignored; std::filesystem::is_directory(column.file, ignored)) {
    throw InputError(fmt::format("{} is a folder", file),
                     R"(write {"images": PATH}, {"masks": PATH} or {"classes": PATH})");
  }
  const SharedBytes content = map_file(column.file);
  if (content.view.empty()) refuse_file(file, "is empty");
  if (content.view.starts_with("version https://git-lfs")) {
    throw InputError(fmt::format("{} is a Git LFS pointer, not the data", file), "run `git lfs pull`");
  }
  if (is_table(column.file)) return read_table(file, content.view, column.key).column;
  return read_array(column, content);
}

/// Images come first, since they decide which samples the other folders supply.
std::vector<std::size_t> opening_order(const SplitConfig& split) {
  std::vector<std::size_t> order(split.columns.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_partition(order.begin(), order.end(), [&](std::size_t index) {
    const auto& folder = split.columns[index].folder;
    return folder && folder->content == FolderConfig::Content::Images;
  });
  return order;
}

void check_lengths(const SplitConfig& split, const std::vector<std::unique_ptr<Column>>& columns) {
  const auto first = std::ranges::find_if(columns, [](const auto& column) { return column != nullptr; });
  for (std::size_t i = 0; i < columns.size(); ++i) {
    if (!columns[i]) continue;
    const ColumnConfig& column = split.columns[i];
    const kernels::Dims shape = columns[i]->shape();
    if (shape.empty() || shape[0] == 0) {
      throw InputError(
          fmt::format("{} has no samples: its shape is {}", column.file.string(), to_string(shape)),
          "a column's first axis is the sample", column.where);
    }
    if (shape[0] == (*first)->shape()[0]) continue;
    const ColumnConfig& other = split.columns[first - columns.begin()];
    throw InputError(fmt::format("column `{}` ({}) has {} samples, but `{}` ({}) has {}", column.name.text(),
                                 column.file.string(), shape[0], other.name.text(), other.file.string(),
                                 (*first)->shape()[0]),
                     "the columns of a split need the same length along their first axis", column.where);
  }
}

}  // namespace

std::unique_ptr<Column> column_of(HostArray values) {
  return std::make_unique<ArrayColumn>(std::move(values));
}

std::vector<std::vector<std::unique_ptr<Column>>> open_columns(const std::vector<SplitConfig>& data) {
  std::vector<std::vector<std::unique_ptr<Column>>> splits;
  ImageFolders folders;
  for (const SplitConfig& split : data) {
    auto& columns = splits.emplace_back(split.columns.size());
    folders.begin_split();
    for (const std::size_t index : opening_order(split)) {
      const ColumnConfig& column = split.columns[index];
      try {
        if (!column.generate) columns[index] = column.folder ? folders.open(column) : open_file(column);
      } catch (InputError& error) {
        error.where = column.where;
        throw;
      }
    }
    check_lengths(split, columns);
  }
  return splits;
}

}  // namespace culprit::engine
