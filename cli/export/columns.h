#pragma once

#include <string>

#include "engine/config/config.h"

namespace culprit::cli {

/// The Python expression that gives this column of the split. Throws InputError for a bad table.
std::string column_source(const engine::Config& config, const engine::SplitConfig& split,
                          const engine::ColumnConfig& column);

}  // namespace culprit::cli
