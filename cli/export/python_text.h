// Pieces of Python source.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "engine/config/config.h"

namespace culprit::cli {

/// A string literal. No text can break out of it.
std::string string_literal(std::string_view text);
/// Absolute, so that the script runs from any folder.
std::string path_literal(const std::filesystem::path& path);

/// The expression as the config has it, made safe to stand in an assignment or a call.
std::string source_of(const engine::Config& config, const engine::ast::Expr& expr);

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

}  // namespace culprit::cli
