#include "cli/report/saved.h"

#include <fmt/core.h>

#include "base/input_error.h"
#include "base/mapped_file.h"

namespace culprit::cli {
namespace {

using probes::Json;

/// Copying and printing JSON recurse, so a file of nothing but brackets would overflow the stack.
bool refuse_deep_nesting(int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
  if (depth > 100) throw std::invalid_argument("it is nested too deeply");
  return true;
}

[[noreturn]] void refuse(const std::filesystem::path& file, std::string_view why) {
  throw InputError(fmt::format("{} is not a culprit report: {}", file.string(), why),
                   "write one with `culprit run CONFIG --json PATH`");
}

}  // namespace

std::string json_text(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string render_json(Reports reports) { return json_text(probes::reports_to_json(reports)); }

std::vector<Report> load_reports(const std::filesystem::path& file) {
  const SharedBytes content = map_file(file);
  try {
    return probes::reports_from_json(Json::parse(content.view, refuse_deep_nesting, true, true));
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    refuse(file, what.substr(what.find("] ") + 2));  // After "[json.exception.…] ".
  } catch (const std::invalid_argument& error) {
    refuse(file, error.what());
  }
}

}  // namespace culprit::cli
