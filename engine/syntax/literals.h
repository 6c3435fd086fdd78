// The values of number and string tokens. These throw InputError.
#pragma once

#include <functional>

#include "engine/syntax/ast.h"
#include "engine/syntax/lexer.h"

namespace culprit::engine {

ast::Literal number_value(const Token& token);

/// Parses the code between two offsets of the token's line.
using FieldParser = std::function<ast::ExprPtr(const CodeLine& line, int begin, int end)>;

/// Appends a string or an f-string to `string`, whose last part is plain text before and after.
void append_string(const Token& token, const FieldParser& parse_field, ast::FString& string);

}  // namespace culprit::engine
