// Parses the config language. Everything here throws InputError.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/syntax/ast.h"
#include "engine/syntax/code_line.h"

namespace culprit::engine {

/// The ways in which a block may be left early.
struct BlockExits {
  bool by_return = false;
  bool by_break = false;  ///< And by `continue`, outside any loop of its own.
};

ast::ExprPtr parse_expression(const CodeLine& line);
ast::Block parse_block(std::span<const CodeLine> lines, BlockExits exits);
/// One parameter a line: "width" or "stride=1".
std::vector<ast::Parameter> parse_parameters(std::span<const CodeLine> lines);

/// Parse code that is not in a file, such as an op's signature or a test's.
ast::ExprPtr parse_expression(std::string_view code);
ast::Block parse_block(const std::vector<std::string>& lines);

}  // namespace culprit::engine
