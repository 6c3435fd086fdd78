#include "cli/output/output_file.h"

#include <fmt/core.h>

#include "base/input_error.h"
#include "base/mapped_file.h"
#include "base/write_file.h"
#include "cli/console/console.h"
#include "probes/core/incident.h"

namespace culprit::cli {
namespace {

namespace fs = std::filesystem;
using probes::Json;

bool has_text(std::string_view content, std::string_view text) { return content.find(text) != content.npos; }

/// The top levels of a JSON document that has this key somewhere, or null. Most data is spared the parser.
Json outline_with(std::string_view key, std::string_view content) {
  constexpr int kLevels = 5;
  if (!has_text(content, fmt::format("\"{}\"", key))) return nullptr;
  const auto is_near_top = [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    return depth <= kLevels;
  };
  return Json::parse(content, is_near_top, false, true);
}

bool has_at(const Json& document, const char* pointer, const char* value) {
  const Json::json_pointer place(pointer);
  return document.contains(place) && document.at(place) == value;
}

bool is_json_report(std::string_view content) {
  const Json document = outline_with("schema_version", content);
  const bool has_several =
      document.contains("reports") && document["reports"].is_array() && !document["reports"].empty();
  const Json& first = has_several ? document["reports"].front() : document;
  return first.contains("schema_version") && first.contains("findings") && first.contains("probes");
}

bool is_sarif_report(std::string_view content) {
  const Json document = outline_with("driver", content);
  return has_at(document, "/runs/0/tool/driver/name", "culprit") && document["runs"].size() == 1;
}

bool is_junit_report(std::string_view content) {
  return content.starts_with("<?xml version=\"1.0\"?>\n<testsuites name=\"culprit\" ");
}

bool is_html_report(std::string_view content) {
  return content.starts_with("<!DOCTYPE html>\n") && has_text(content, "</title><main><h1>culprit</h1>");
}

bool is_trace(std::string_view content) {
  return content.starts_with(R"({"otherData":{"launches_left_out":)");
}

bool is_imported_config(std::string_view content) {
  const Json document = outline_with("weights", content);
  return document.contains("modules") && has_at(document, "/weights/model", "model.safetensors");
}

/// Import spaces its header's JSON. The safetensors library, which saves trained weights, does not.
bool is_imported_weights(std::string_view content) {
  constexpr std::size_t kLengthBytes = 8;
  const std::string_view header = content.substr(std::min(content.size(), kLengthBytes));
  const bool has_no_tensors = header == "{}      ";
  return has_no_tensors ||
         (header.starts_with("{\"") && has_text(header.substr(0, header.find('}')), R"(": {"dtype": ")"));
}

}  // namespace

const OutputKind kJsonReport{"a JSON report", is_json_report};
const OutputKind kSarifReport{"a SARIF report", is_sarif_report};
const OutputKind kJunitReport{"a JUnit report", is_junit_report};
const OutputKind kHtmlReport{"an HTML report", is_html_report};
const OutputKind kTrace{"a trace", is_trace};
const OutputKind kImportedConfig{"an imported config", is_imported_config};
const OutputKind kImportedWeights{"a file of imported weights", is_imported_weights};

bool has_content(const fs::path& file) {
  std::error_code ignored;
  return !is_stream(file) && fs::is_regular_file(file, ignored) && !fs::is_empty(file, ignored);
}

void require_replaceable(const fs::path& file, const OutputKind& kind) {
  if (!has_content(file) || kind.recognises(map_file(file).view)) return;
  throw InputError(
      fmt::format("will not overwrite {}, which is not {} that culprit wrote", file.string(), kind.name),
      "name another file, or remove this one first");
}

void check_output(const fs::path& file, const OutputKind& kind) {
  if (file == "-") return;
  require_replaceable(file, kind);
  require_writable(file);
}

void write_output(const fs::path& file, const OutputKind& kind, std::string_view content) {
  if (file == "-") return write(Stream::Out, content);
  // A watched program may have made the file since it was checked.
  require_replaceable(file, kind);
  write_file(file, content);
}

}  // namespace culprit::cli
