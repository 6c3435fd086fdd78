// Recursive descent over tokens. parser.h is the way in.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "engine/syntax/ast.h"
#include "engine/syntax/lexer.h"

namespace culprit::engine {

/// The operator that `a <text> b` applies, if any.
std::optional<ast::BinaryOp> binary_operator(std::string_view text);

class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens, int depth = 0)
      : tokens_(std::move(tokens)), depth_(depth) {}

  ast::ExprPtr expression();
  /// An expression, or several that commas make into a tuple.
  ast::ExprPtr expression_list();
  /// What stands between `for` and `in`.
  ast::ExprPtr loop_target();
  /// Refuses what cannot be assigned to.
  static void check_target(const ast::Expr& target);

  const Token& peek(std::size_t ahead = 0) const;
  const Token& take();
  /// These match a keyword or an operator.
  bool at(std::string_view text, std::size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);
  bool accept(TokenKind kind);
  Symbol name();
  void expect_end();

  /// From the start of `first` to the end of the last token taken.
  Location since(const Token& first) const;
  [[noreturn]] void unexpected(std::string_view wanted) const;

  /// Counts one level of recursion while it lives, so that no input can overflow the stack.
  class Nesting {
   public:
    explicit Nesting(ExpressionParser& parser);
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

 private:
  using Node = decltype(ast::Expr::node);
  using Rule = ast::ExprPtr (ExpressionParser::*)();

  ast::ExprPtr make(const Token& first, Node node) const;
  bool starts_expression() const;
  ast::ExprPtr tuple_of(Rule item);
  std::vector<ast::ExprPtr> items_after(ast::ExprPtr first, Rule item);

  ast::ExprPtr starred();
  ast::ExprPtr logical(bool is_and);
  ast::ExprPtr negation();
  ast::ExprPtr comparison();
  std::optional<ast::CompareOp> comparison_operator();
  ast::ExprPtr binary(int least_precedence);
  ast::ExprPtr unary();
  ast::ExprPtr primary();
  ast::Call call(ast::ExprPtr callee);
  void keyword_argument(ast::Call& call);
  ast::ExprPtr index();
  ast::ExprPtr atom();
  ast::ExprPtr strings();
  ast::ExprPtr sequence(std::string_view closer);
  ast::ExprPtr dict();
  ast::Comprehension comprehension(ast::ExprPtr key, ast::ExprPtr element);

  std::vector<Token> tokens_;  ///< The last is End.
  std::size_t next_ = 0;
  int depth_;
};

}  // namespace culprit::engine
