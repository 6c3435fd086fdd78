#pragma once

#include <nlohmann/json_fwd.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace culprit::probes {

/// A view of one piece of evidence, which may be missing or of another type than expected.
/// Nothing here throws, since evidence also comes from other processes and from saved reports.
class Fact {
 public:
  Fact() = default;
  explicit Fact(const nlohmann::ordered_json& value) : value_(&value) {}

  bool known() const;
  Fact operator[](std::string_view key) const;
  std::vector<Fact> items() const;

  bool is(std::string_view word) const;
  bool is_true() const;
  bool is_false() const;
  /// Also reads "nan", "inf" and "-inf".
  std::optional<double> number() const;

  /// As it reads in a sentence: `0.25`, `NaN`, `[8, 3]`. Empty if it is missing.
  std::string text() const;
  explicit operator std::string() const { return text(); }

 private:
  const nlohmann::ordered_json* value_ = nullptr;
};

/// Whole numbers in full, and others to about four digits.
std::string number_text(double value);

}  // namespace culprit::probes
