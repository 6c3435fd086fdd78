#include "engine/data/table.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_map>

#include "base/input_error.h"
#include "base/utf8.h"
#include "engine/data/array_column.h"
#include "engine/data/number_format.h"
#include "engine/data/table_header.h"
#include "engine/data/text.h"

namespace culprit::engine {
namespace {

constexpr double kFirstInexactInteger = 0x1p53;
constexpr std::size_t kLongestQuoted = 40;

std::string place(const std::string& file, std::size_t line, const std::string& column) {
  return fmt::format("{} line {}, column {}", file, line, column);
}

class TableColumn : public ArrayColumn {
 public:
  TableColumn(HostArray values, std::string file, std::vector<std::string> names,
              std::vector<std::size_t> lines)
      : ArrayColumn(std::move(values)),
        file_(std::move(file)),
        names_(std::move(names)),
        lines_(std::move(lines)) {}

  std::string locate(std::int64_t sample, const kernels::Dims& position) const override {
    if (position.empty() && names_.size() > 1) return fmt::format("{} line {}", file_, lines_.at(sample));
    return place(file_, lines_.at(sample), names_.at(position.empty() ? 0 : position[0]));
  }

 private:
  std::string file_;
  std::vector<std::string> names_;
  std::vector<std::size_t> lines_;
};

/// A cell that a message may quote.
struct Witness {
  std::size_t line;
  std::string text;
};

/// What the cells of one column, or of a whole table, say about the decimal mark.
struct Marks {
  std::optional<Witness> point, comma, either;

  void note(const NumberReadings& number, std::size_t line, const std::string& text) {
    std::optional<Witness>& kind = !number.with_comma ? point : !number.with_point ? comma : either;
    const bool says_nothing =
        number.with_point == number.with_comma || (number.with_point && std::isnan(*number.with_point));
    if (!says_nothing && !kind) kind = {line, text};
  }
};

class TableReader {
 public:
  TableReader(const std::string& name, std::string_view text, std::string_view selection)
      : name_(name),
        text_(text),
        header_(find_header(name, text, selection)),
        width_(header_.record.width()),
        marks_(header_.picked.size()),
        is_flat_(header_.picked.size() == 1 && !selection.ends_with(',')) {}

  Table read() {
    for_each_row([this](const Record& row) { add(row); });
    if (lines_.empty())
      throw InputError(
          fmt::format("{} has no rows below its header, on line {}", name_, header_.record.line));
    check_last_row();
    std::string marks;
    std::vector<std::string> names;
    for (std::size_t column = 0; column < marks_.size(); ++column) {
      marks += has_decimal_comma(column) ? ',' : '.';
      names.push_back(name_of(column));
    }
    for (const auto& [index, with_comma] : other_readings_) {
      if (marks[index % marks.size()] == ',') values_[index] = with_comma;
    }
    auto labels = is_flat_ ? whole_numbers(marks[0] == ',') : std::nullopt;
    HostArray array =
        labels ? store(std::move(*labels), kernels::DType::Int64)
               : store(std::vector<float>(values_.begin(), values_.end()), kernels::DType::Float32);
    return {std::make_unique<TableColumn>(std::move(array), name_, std::move(names), std::move(lines_)),
            {header_, marks}};
  }

 private:
  const std::string& name_of(std::size_t column) const {
    return header_.record.cells[header_.picked[column]];
  }

  void for_each_row(const std::function<void(const Record&)>& visit) const {
    for_each_record(name_, text_, header_.delimiter, [&](const Record& row) {
      if (row.line > header_.record.line) visit(row);
      return true;
    });
  }

  void add(const Record& row) {
    // In a table of one column, `""` is an empty cell; an empty line among the values may be one too.
    if (row.width() == 0 && (width_ > 1 || row.cells.size() != 1)) {
      if (width_ == 1 && !lines_.empty() && !blank_line_) blank_line_ = row.line;
      return;
    }
    if (blank_line_) {
      throw InputError(
          fmt::format(
              "{} line {}: in a table of one column, an empty line may be a missing value or a blank row",
              name_, *blank_line_),
          "write NaN there, or remove the line");
    }
    check_width(row);
    for (std::size_t column = 0; column < marks_.size(); ++column)
      add_cell(row.line, column, row.cells[header_.picked[column]]);
    lines_.push_back(row.line);
    last_label_ = row.cells[0];
  }

  void check_width(const Record& row) const {
    const bool is_long = row.width() > header_.record.cells.size();
    if (!is_long && row.cells.size() >= width_) return;
    throw InputError(
        fmt::format("{} line {} has {} cells, but the header on line {} has {}", name_, row.line,
                    row.cells.size(), header_.record.line, width_),
        is_long ? "put a cell that holds the delimiter in double quotes"
                : "complete the row, or remove it if it is a note; the file may have been cut short");
  }

  void check_last_row() const {
    const std::string label = lower_case(last_label_);
    if (label != "total" && label != "totals" && label != "grand total" && label != "sum") return;
    throw InputError(fmt::format("{} line {}: `{}` looks like a row of totals, not a sample", name_,
                                 lines_.back(), last_label_),
                     "remove the row, or move it up if it is a sample");
  }

  void add_cell(std::size_t line, std::size_t column, const std::string& text) {
    const NumberReadings number = read_number(text);
    if (!number.with_point && !number.with_comma) {
      throw InputError(fmt::format("{}: `{:.{}}` is not a number", place(name_, line, name_of(column)), text,
                                   kLongestQuoted),
                       "write a number without a unit, number each category, or leave a missing value empty");
    }
    marks_[column].note(number, line, text);
    const double value = number.with_point ? *number.with_point : *number.with_comma;
    if (number.with_comma && *number.with_comma != value && !std::isnan(value))
      other_readings_.emplace_back(values_.size(), *number.with_comma);
    values_.push_back(value);
    if (is_flat_) {
      holds_point_ = holds_point_ || text.find('.') != std::string::npos;
      holds_comma_ = holds_comma_ || text.find(',') != std::string::npos;
      if (std::abs(value) >= kFirstInexactInteger) keep_digits(text);
    }
  }

  /// Hashed ids have more digits than a double holds.
  void keep_digits(std::string_view text) {
    std::int64_t exact = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), exact);
    if (error == std::errc() && end == text.end()) long_integers_[values_.size() - 1] = exact;
  }

  /// A column that could be read either way follows the rest of the table, and failing that the delimiter.
  bool has_decimal_comma(std::size_t column) {
    const Marks& own = marks_[column];
    if (own.point && own.comma) {
      throw InputError(fmt::format("{}: `{}` has a decimal comma, but `{}` on line {} has a decimal point",
                                   place(name_, own.comma->line, name_of(column)), own.comma->text,
                                   own.point->text, own.point->line),
                       "use one decimal mark throughout the column");
    }
    if (own.point || own.comma || !own.either) return own.comma.has_value();
    const Marks& table = table_marks();
    if (table.point.has_value() != table.comma.has_value()) return table.comma.has_value();
    if (header_.delimiter != ';' && !table.comma && own.either->text.find(',') == std::string::npos)
      return false;
    throw InputError(
        fmt::format("{}: the mark in `{}` may be a decimal mark or a thousands separator",
                    place(name_, own.either->line, name_of(column)), own.either->text),
        "save the table without thousands separators; if it is a decimal mark, add a 0 to this number");
  }

  const Marks& table_marks() {
    if (table_marks_) return *table_marks_;
    table_marks_.emplace();
    for_each_row([this](const Record& row) {
      for (const std::string& cell : row.cells) table_marks_->note(read_number(cell), row.line, cell);
    });
    return *table_marks_;
  }

  /// The values, if all are written as whole numbers. "3.0" is not: whoever wrote it had floats.
  std::optional<std::vector<std::int64_t>> whole_numbers(bool has_decimal_comma) const {
    if (has_decimal_comma ? holds_comma_ : holds_point_) return std::nullopt;
    std::vector<std::int64_t> numbers;
    for (const double value : values_) {
      if (std::abs(value) < kFirstInexactInteger && value == std::trunc(value)) {
        numbers.push_back(static_cast<std::int64_t>(value));
      } else if (const auto exact = long_integers_.find(numbers.size()); exact != long_integers_.end()) {
        numbers.push_back(exact->second);
      } else {
        return std::nullopt;
      }
    }
    return numbers;
  }

  template <class T>
  HostArray store(std::vector<T> cells, kernels::DType dtype) const {
    const auto values = std::make_shared<std::vector<T>>(std::move(cells));
    kernels::Dims shape{static_cast<std::int64_t>(lines_.size())};
    if (!is_flat_) shape.push_back(static_cast<std::int64_t>(marks_.size()));
    return {dtype, shape, reinterpret_cast<const std::byte*>(values->data()), values};
  }

  const std::string& name_;
  std::string_view text_;
  TableHeader header_;
  std::size_t width_;
  std::vector<Marks> marks_;
  bool is_flat_;

  std::vector<double> values_;  ///< Read with a decimal point, where that is possible.
  std::vector<std::pair<std::size_t, double>> other_readings_;  ///< With a decimal comma, where that differs.
  std::unordered_map<std::size_t, std::int64_t> long_integers_;  ///< By their index in `values_`.
  std::vector<std::size_t> lines_;
  std::optional<std::size_t> blank_line_;
  std::optional<Marks> table_marks_;
  std::string last_label_;
  bool holds_point_ = false, holds_comma_ = false;
};

}  // namespace

bool is_table(const std::filesystem::path& file) {
  const std::string extension = extension_of(file);
  return extension == ".csv" || extension == ".tsv" || extension == ".txt";
}

Table read_table(const std::string& name, std::string_view text, std::string_view selection) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw InputError(fmt::format("{} is saved as UTF-16", name), "save it as CSV in UTF-8");
  }
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  return TableReader(name, text, selection).read();
}

}  // namespace culprit::engine
