#include "cli/export/columns.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/input_error.h"
#include "base/mapped_file.h"
#include "cli/export/python_text.h"
#include "engine/data/table.h"
#include "engine/data/text.h"

namespace culprit::cli {

using namespace engine;

namespace {

std::string array_source(const ColumnConfig& column) {
  const std::string extension = extension_of(column.file), file = path_literal(column.file);
  const std::string arguments = column.key.empty() ? file : file + ", " + string_literal(column.key);
  if (extension == ".safetensors") return fmt::format("read_safetensors({})", arguments);
  return fmt::format("{}({})", extension == ".npy" || extension == ".npz" ? "read_numpy" : "read_idx",
                     arguments);
}

/// The script is told the dialect that culprit found, so it has nothing to detect.
std::string table_source(const ColumnConfig& column) {
  const Table table = read_table(column.file, map_file(column.file).view, column.key);
  const TableHeader& header = table.layout.header;
  std::vector<std::string> marks;
  for (std::size_t i = 0; i < header.picked.size(); ++i) {
    marks.push_back(fmt::format("{}: \"{}\"", header.picked[i], table.layout.decimal_marks[i]));
  }
  return fmt::format("read_table({}, {}, header_line={}, decimal_marks={{{}}}){}.to(torch.{})",
                     path_literal(column.file), string_literal({&header.delimiter, 1}), header.record.line,
                     join(marks), table.column->shape().size() == 1 ? "[:, 0]" : "",
                     name_of(table.column->dtype()));
}

std::string listing_source(const ColumnConfig& column) {
  const std::string& suffix = column.folder->suffix;
  return fmt::format("list_images({}{})", path_literal(column.file),
                     suffix.empty() ? "" : ", " + string_literal(suffix));
}

std::string folder_source(const SplitConfig& split, const ColumnConfig& column) {
  const FolderConfig& folder = *column.folder;
  const ColumnConfig& samples = *std::ranges::min_element(split.columns, {}, [](const ColumnConfig& other) {
    return !other.folder ? 2 : other.folder->content == FolderConfig::Content::Images ? 0 : 1;
  });
  if (folder.content == FolderConfig::Content::Classes) {
    return fmt::format("read_classes({}, {})", path_literal(column.file), listing_source(samples));
  }
  std::vector<std::string> arguments{listing_source(column)};
  if (&samples != &column) arguments.push_back("paired_with=" + listing_source(samples));
  if (folder.content == FolderConfig::Content::Images)
    arguments.push_back(folder.channels == 1 ? R"(mode="L")" : R"(mode="RGB")");
  if (folder.resize)
    arguments.push_back(fmt::format("size=({}, {})", folder.resize->first, folder.resize->second));
  return fmt::format("ImageFiles({})", join(arguments));
}

}  // namespace

std::string column_source(const Config& config, const SplitConfig& split, const ColumnConfig& column) try {
  if (column.generate) return source_of(config, *column.generate);
  if (column.folder) return folder_source(split, column);
  return is_table(column.file) ? table_source(column) : array_source(column);
} catch (InputError& error) {
  error.where = column.where;
  throw;
}

}  // namespace culprit::cli
