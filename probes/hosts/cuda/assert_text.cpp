#include "probes/hosts/cuda/assert_text.h"

#include <charconv>
#include <tuple>

namespace culprit::probes::cupti {
namespace {

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool take_number(std::string_view& text, auto& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(end - text.data());
  return error == std::errc();
}

bool take_coordinates(std::string_view& text, std::array<std::int64_t, 3>& xyz) {
  return skip(text, "[") && take_number(text, xyz[0]) && skip(text, ",") && take_number(text, xyz[1]) &&
         skip(text, ",") && take_number(text, xyz[2]) && skip(text, "]");
}

/// Reads the file and line of "FILE:LINE: FUNCTION: ". Both names may hold colons, so the line number is the
/// anchor.
bool read_place(std::string_view place, AssertLine& result) {
  // A progress bar may have left its unfinished line in front.
  place.remove_prefix(place.rfind('\r') + 1);
  for (std::size_t colon = place.find(':'); colon != place.npos; colon = place.find(':', colon + 1)) {
    std::string_view rest = place.substr(colon + 1);
    if (!take_number(rest, result.line) || !skip(rest, ": ")) continue;
    result.file = place.substr(0, colon);
    return true;
  }
  return false;
}

auto launch_order(const AssertLine& line) {
  return std::tuple(line.block[2], line.block[1], line.block[0], line.thread[2], line.thread[1],
                    line.thread[0]);
}

}  // namespace

std::optional<AssertLine> parse_assert_line(std::string_view text) {
  const std::size_t start = text.find("block: [");
  const std::size_t end = text.rfind("` failed.");
  if (end == text.npos || start > end) return std::nullopt;

  AssertLine result;
  std::string_view rest = text.substr(start, end - start);
  if (skip(rest, "block: ") && take_coordinates(rest, result.block) && skip(rest, ", thread: ") &&
      take_coordinates(rest, result.thread) && skip(rest, " Assertion `") &&
      read_place(text.substr(0, start), result)) {
    result.expression = rest;
    return result;
  }
  return std::nullopt;
}

bool AssertSummary::add(std::string_view text) {
  std::optional<AssertLine> line = parse_assert_line(text);
  if (!line) return false;
  if (!first_ || launch_order(*line) < launch_order(*first_)) first_ = std::move(line);
  ++threads_;
  return true;
}

void AssertSummary::add_evidence(Json& evidence) const {
  if (!first_) return;
  evidence["assertion"] = first_->expression;
  evidence["assertion_at"] = first_->file + ":" + std::to_string(first_->line);
  evidence["block"] = first_->block;
  evidence["thread"] = first_->thread;
  evidence["threads"] = threads_;
}

}  // namespace culprit::probes::cupti
