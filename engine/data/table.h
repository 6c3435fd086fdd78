#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/data/column.h"
#include "engine/data/table_header.h"

namespace culprit::engine {

/// What reading a table found out about how it is written.
struct TableLayout {
  TableHeader header;
  std::string decimal_marks;  ///< '.' or ',' for each selected column.
};

struct Table {
  std::unique_ptr<Column> column;
  TableLayout layout;
};

/// By its extension.
bool is_table(const std::filesystem::path& file);

/// Reads columns of a CSV or TSV file. One name gives [rows], as int64 if every cell is a whole number.
/// Several, as in "age,income", "first:last" or "age,", give float32 [rows, columns]. Throws InputError.
Table read_table(const std::string& name, std::string_view text, std::string_view selection);

}  // namespace culprit::engine
