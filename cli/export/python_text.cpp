#include "cli/export/python_text.h"

#include <nlohmann/json.hpp>

namespace culprit::cli {

using engine::Json;

std::string string_literal(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string path_literal(const std::filesystem::path& path) {
  return string_literal(std::filesystem::absolute(path).string());
}

std::string source_of(const engine::Config& config, const engine::ast::Expr& expr) {
  const auto& entry =
      config.document->at(Json::json_pointer(expr.where.pointer)).get_ref<const std::string&>();
  const std::string code = entry.substr(expr.where.begin, expr.where.end - expr.where.begin);
  const bool may_be_bare_tuple = std::holds_alternative<engine::ast::Tuple>(expr.node) &&
                                 !(code.starts_with('(') && code.find_first_of("()", 1) == code.size() - 1);
  return may_be_bare_tuple || code.find_first_of("\r\n") != std::string::npos ? "(" + code + ")" : code;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) text.append(&part == parts.data() ? "" : separator).append(part);
  return text;
}

}  // namespace culprit::cli
