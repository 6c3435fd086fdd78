// Numbers as spreadsheets write them: 1234.5, 1,234.5, 1.234,5 or 1 234,5.
#pragma once

#include <optional>
#include <string_view>

namespace culprit::engine {

/// What a cell means if the decimal mark is a point, and if it is a comma. Neither is set if it is no
/// number. An empty cell, and a word such as NA, is NaN either way.
struct NumberReadings {
  std::optional<double> with_point, with_comma;
};

NumberReadings read_number(std::string_view cell);

}  // namespace culprit::engine
