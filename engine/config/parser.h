#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/config/ast.h"

namespace culprit::engine {

/// Parse code that is not in a file, such as an op's signature or a test's. They throw InputError.
ast::ExprPtr parse_expression(std::string_view code);
ast::Block parse_block(const std::vector<std::string>& lines);

}  // namespace culprit::engine
