#include "engine/syntax/parser.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/input_error.h"
#include "engine/syntax/expression_parser.h"

namespace culprit::engine {
namespace {

class StatementParser : ExpressionParser {
 public:
  StatementParser(std::span<const CodeLine> lines, BlockExits exits)
      : ExpressionParser(tokenize_block(lines)), exits_(exits) {}

  ast::Block statements_until(TokenKind end) {
    ast::Block block;
    while (!accept(end)) {
      if (at("if")) {
        block.push_back(branch());
      } else if (at("for")) {
        block.push_back(loop());
      } else if (at("with")) {
        block.push_back(with());
      } else {
        simple_line(block);
      }
    }
    return block;
  }

 private:
  using Statement = decltype(ast::Stmt::node);

  /// Takes the colon, and returns the place of the header that began at `first`.
  Location end_header(const Token& first) {
    expect(":");
    return since(first);
  }

  ast::Block body(const Location& header) {
    const Nesting nesting(*this);
    if (!accept(TokenKind::Newline)) {
      ast::Block block;
      simple_line(block);
      return block;
    }
    if (!accept(TokenKind::Indent)) {
      throw InputError("this statement has no body", "indent the lines that belong to it", header);
    }
    return statements_until(TokenKind::Dedent);
  }

  ast::Stmt branch() {
    const Nesting nesting(*this);
    const Token& first = take();
    ast::If node{expression()};
    const Location header = end_header(first);
    node.body = body(header);
    if (at("elif")) {
      node.otherwise.push_back(branch());
    } else if (at("else")) {
      node.otherwise = body(end_header(take()));
    }
    return {header, std::move(node)};
  }

  ast::Stmt loop() {
    const Token& first = take();
    ast::For node{loop_target()};
    expect("in");
    node.source = expression_list();
    const Location header = end_header(first);
    const bool could_break = std::exchange(exits_.by_break, true);
    node.body = body(header);
    exits_.by_break = could_break;
    return {header, std::move(node)};
  }

  ast::Stmt with() {
    const Token& first = take();
    ast::With node{{expression()}};
    while (accept(",")) node.managers.push_back(expression());
    const Location header = end_header(first);
    node.body = body(header);
    return {header, std::move(node)};
  }

  void simple_line(ast::Block& block) {
    do {
      const Token& first = peek();
      Statement node = simple();
      block.push_back({since(first), std::move(node)});
    } while (accept(";") && peek().kind != TokenKind::Newline);
    if (!accept(TokenKind::Newline)) unexpected("the end of the line");
  }

  Statement simple() {
    if (at("return") && !exits_.by_return) misplaced("a function or a forward");
    if ((at("break") || at("continue")) && !exits_.by_break) misplaced("a loop or a phase's step");
    if (at("else") || at("elif")) misplaced("an `if` statement, at the same indentation");
    if (accept("pass")) return ast::Pass{};
    if (accept("break")) return ast::Break{};
    if (accept("continue")) return ast::Continue{};
    if (accept("return")) {
      return ast::Return{peek().kind == TokenKind::Newline || at(";") ? nullptr : expression_list()};
    }
    if (accept("assert")) {
      ast::Assert check{expression()};
      if (accept(",")) check.message = expression();
      return check;
    }
    return assignment();
  }

  Statement assignment() {
    ast::ExprPtr value = expression_list();
    const std::string_view sign = peek().text();
    if (const auto op =
            sign.ends_with('=') ? binary_operator(sign.substr(0, sign.size() - 1)) : std::nullopt) {
      if (std::holds_alternative<ast::Tuple>(value->node) || std::holds_alternative<ast::List>(value->node)) {
        throw InputError(fmt::format("`{}` takes one target", sign), {}, value->where);
      }
      check_target(*value);
      take();
      return ast::AugmentedAssign{*op, value, expression_list()};
    }
    std::vector<ast::ExprPtr> targets;
    while (accept("=")) {
      check_target(*value);
      targets.push_back(std::exchange(value, expression_list()));
    }
    if (targets.empty()) return ast::Evaluate{value};
    return ast::Assign{std::move(targets), value};
  }

  [[noreturn]] void misplaced(std::string_view home) const {
    throw InputError(fmt::format("`{}` belongs in {}", peek().text(), home), {}, peek().where());
  }

  BlockExits exits_;
};

}  // namespace

ast::ExprPtr parse_expression(const CodeLine& line) {
  ExpressionParser parser(tokenize_stretch(line, 0, line.size()));
  ast::ExprPtr value = parser.expression_list();
  parser.expect_end();
  return value;
}

ast::Block parse_block(std::span<const CodeLine> lines, BlockExits exits) {
  return lines.empty() ? ast::Block() : StatementParser(lines, exits).statements_until(TokenKind::End);
}

std::vector<ast::Parameter> parse_parameters(std::span<const CodeLine> lines) {
  std::vector<ast::Parameter> parameters;
  for (const CodeLine& line : lines) {
    ExpressionParser parser(tokenize_stretch(line, 0, line.size()));
    const Location where = parser.peek().where();
    ast::Parameter parameter{parser.name()};
    if (parser.accept("=")) parameter.fallback = parser.expression();
    parser.expect_end();
    const std::string& name = parameter.name.text();
    if (std::ranges::count(parameters, parameter.name, &ast::Parameter::name) != 0) {
      throw InputError(fmt::format("the parameter `{}` is listed twice", name), {}, where);
    }
    if (!parameter.fallback && !parameters.empty() && parameters.back().fallback) {
      throw InputError(fmt::format("`{}` has no default, but follows a parameter that has one", name),
                       "list it before those with defaults", where);
    }
    parameters.push_back(std::move(parameter));
  }
  return parameters;
}

ast::ExprPtr parse_expression(std::string_view code) { return parse_expression(CodeLine{std::string(code)}); }

ast::Block parse_block(const std::vector<std::string>& lines) {
  std::vector<CodeLine> code;
  code.reserve(lines.size());
  for (const std::string& line : lines) code.push_back({line, fmt::format("/{}", code.size())});
  return parse_block(code, {.by_return = true, .by_break = true});
}

}  // namespace culprit::engine
