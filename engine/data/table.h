#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/data/column.h"

namespace culprit::engine {

/// Reads columns of a CSV or TSV file. One name gives [rows], as int64 if every cell is a whole number.
/// Several, as in "age,income", "first:last" or "age,", give float32 [rows, columns]. Throws InputError.
std::unique_ptr<Column> read_table(const std::string& name, std::string_view text,
                                   std::string_view selection);

}  // namespace culprit::engine
