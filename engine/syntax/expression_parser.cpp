#include "engine/syntax/expression_parser.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/input_error.h"
#include "engine/syntax/literals.h"
#include "engine/syntax/walk.h"

namespace culprit::engine {
namespace {

using ast::BinaryOp;
using ast::CompareOp;
using ast::ExprPtr;

constexpr int kMaxNesting = 200;
constexpr int kMaxHeight = 500;

struct Infix {
  std::string_view text;
  BinaryOp op;
  int precedence;
};
// `**` binds tighter than a sign on its left, so unary() reads it and binary() never meets it.
constexpr Infix kInfixes[] = {
    {"|", BinaryOp::BitOr, 1},  {"^", BinaryOp::BitXor, 2},    {"&", BinaryOp::BitAnd, 3},
    {"+", BinaryOp::Add, 4},    {"-", BinaryOp::Sub, 4},       {"*", BinaryOp::Mul, 5},
    {"/", BinaryOp::Div, 5},    {"//", BinaryOp::FloorDiv, 5}, {"%", BinaryOp::Mod, 5},
    {"@", BinaryOp::MatMul, 5}, {"**", BinaryOp::Pow, 6}};

constexpr std::pair<std::string_view, CompareOp> kComparisons[] = {
    {"==", CompareOp::Eq}, {"!=", CompareOp::Ne}, {"<", CompareOp::Lt}, {"<=", CompareOp::Le},
    {">", CompareOp::Gt},  {">=", CompareOp::Ge}, {"in", CompareOp::In}};

constexpr std::string_view kUseWatch = "to diagnose a whole script, use `culprit watch`";
constexpr std::string_view kNoImports = "`torch`, `nn`, `F`, `optim` and `math` are there already";

/// The parts of Python that the config language leaves out, and what to write instead.
constexpr std::pair<std::string_view, std::string_view> kLeftOut[] = {
    {"import", kNoImports},
    {"from", kNoImports},
    {"def", "put the function under \"functions\""},
    {"lambda", "put the function under \"functions\", and pass its name"},
    {"class", "put the module under \"modules\""},
    {"while", "write `for _ in range(n):`, with a `break`"},
    {"raise", "write `assert condition, message`"},
    {"del", "assign None to the name"},
    {"as", "leave it out"},
    {":=", "assign on a line of its own"},
    {"<<", "multiply by a power of 2"},
    {">>", "divide by a power of 2 with `//`"},
    {"try", kUseWatch},
    {"except", kUseWatch},
    {"finally", kUseWatch},
    {"global", kUseWatch},
    {"nonlocal", kUseWatch},
    {"yield", kUseWatch},
    {"async", kUseWatch},
    {"await", kUseWatch}};

const Infix* find_infix(std::string_view text) {
  const Infix* found = std::ranges::find(kInfixes, text, &Infix::text);
  return found != std::end(kInfixes) ? found : nullptr;
}

[[noreturn]] void refuse(std::string_view what, std::string_view help, Location where) {
  throw InputError(fmt::format("{} is not part of the config language", what), std::string(help),
                   std::move(where));
}

}  // namespace

std::optional<BinaryOp> binary_operator(std::string_view text) {
  const Infix* infix = find_infix(text);
  return infix != nullptr ? std::optional(infix->op) : std::nullopt;
}

ExpressionParser::Nesting::Nesting(ExpressionParser& parser) : depth_(parser.depth_) {
  if (++depth_ <= kMaxNesting) return;
  throw InputError(fmt::format("this code is nested more than {} levels deep", kMaxNesting),
                   "split it into several statements", parser.peek().where());
}

const Token& ExpressionParser::peek(std::size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::take() {
  const Token& token = peek();
  if (token.kind != TokenKind::End) ++next_;
  return token;
}

bool ExpressionParser::at(std::string_view text, std::size_t ahead) const {
  return peek(ahead).text() == text;
}

bool ExpressionParser::accept(std::string_view text) {
  if (!at(text)) return false;
  take();
  return true;
}

bool ExpressionParser::accept(TokenKind kind) {
  if (peek().kind != kind) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) unexpected(fmt::format("`{}`", text));
}

Symbol ExpressionParser::name() {
  if (peek().kind != TokenKind::Name) unexpected("a name");
  return take().text();
}

void ExpressionParser::expect_end() {
  if (!accept(TokenKind::End)) unexpected("the end of the expression");
}

Location ExpressionParser::since(const Token& first) const {
  const Token& last = tokens_[next_ - 1];
  const bool continues = last.line != first.line;
  Location where = first.line->locate(first.begin, continues ? first.line->size() : last.end);
  where.continues = continues;
  return where;
}

void ExpressionParser::unexpected(std::string_view wanted) const {
  const Token& token = peek();
  for (const auto& [text, help] : kLeftOut) {
    if (at(text)) refuse(fmt::format("`{}`", text), help, token.where());
  }
  if (token.kind == TokenKind::Indent) {
    throw InputError("this line is indented, but the one above opens no block", {}, token.where());
  }
  const std::string found =
      token.kind >= TokenKind::Newline ? "the end of the line" : fmt::format("`{}`", token.text());
  throw InputError(fmt::format("expected {}, found {}", wanted, found), {}, token.where());
}

ExprPtr ExpressionParser::make(const Token& first, Node node) const {
  auto expr = std::make_shared<ast::Expr>(ast::Expr{since(first), std::move(node)});
  ast::for_each_child(
      *expr, [&](const ast::Expr& child) { expr->height = std::max(expr->height, child.height + 1); });
  if (expr->height > kMaxHeight) {
    throw InputError(fmt::format("this expression chains more than {} operations", kMaxHeight),
                     "split it into several statements", expr->where);
  }
  return expr;
}

bool ExpressionParser::starts_expression() const {
  constexpr std::string_view kStarts[] = {"(", "[",   "{",   "-",    "+",    "~",
                                          "*", "...", "not", "None", "True", "False"};
  const TokenKind kind = peek().kind;
  return kind == TokenKind::Name || kind == TokenKind::Number || kind == TokenKind::String ||
         std::ranges::find(kStarts, peek().text()) != std::end(kStarts);
}

std::vector<ExprPtr> ExpressionParser::items_after(ExprPtr first, Rule item) {
  std::vector<ExprPtr> items{std::move(first)};
  while (accept(",") && (starts_expression() || (item == &ExpressionParser::index && at(":")))) {
    items.push_back((this->*item)());
  }
  return items;
}

ExprPtr ExpressionParser::tuple_of(Rule item) {
  const Token& first = peek();
  ExprPtr head = (this->*item)();
  if (at(",")) return make(first, ast::Tuple{items_after(head, item)});
  if (std::holds_alternative<ast::Starred>(head->node)) unexpected("a comma after the starred value");
  return head;
}

ExprPtr ExpressionParser::expression_list() { return tuple_of(&ExpressionParser::starred); }

ExprPtr ExpressionParser::loop_target() {
  ExprPtr target = tuple_of(&ExpressionParser::primary);
  check_target(*target);
  return target;
}

void ExpressionParser::check_target(const ast::Expr& target) {
  const auto& node = target.node;
  if (std::holds_alternative<ast::Tuple>(node) || std::holds_alternative<ast::List>(node)) {
    ast::for_each_child(target, check_target);
  } else if (std::holds_alternative<ast::Starred>(node)) {
    refuse("a starred target", "take a slice, such as `values[1:]`", target.where);
  } else if (!std::holds_alternative<ast::Name>(node) && !std::holds_alternative<ast::Attribute>(node) &&
             !std::holds_alternative<ast::Subscript>(node)) {
    throw InputError("only a name, an attribute or a subscript can be assigned to", {}, target.where);
  }
}

ExprPtr ExpressionParser::starred() {
  const Token& first = peek();
  return accept("*") ? make(first, ast::Starred{expression()}) : expression();
}

ExprPtr ExpressionParser::expression() {
  const Nesting nesting(*this);
  const Token& first = peek();
  ExprPtr value = logical(/*is_and=*/false);
  if (!accept("if")) return value;
  ExprPtr condition = logical(/*is_and=*/false);
  expect("else");
  return make(first, ast::Conditional{condition, value, expression()});
}

ExprPtr ExpressionParser::logical(bool is_and) {
  const Token& first = peek();
  const auto operand = [&] { return is_and ? negation() : logical(/*is_and=*/true); };
  ExprPtr left = operand();
  while (accept(is_and ? "and" : "or")) left = make(first, ast::Logical{is_and, left, operand()});
  return left;
}

ExprPtr ExpressionParser::negation() {
  const Token& first = peek();
  if (!accept("not")) return comparison();
  const Nesting nesting(*this);
  return make(first, ast::Unary{ast::UnaryOp::Not, negation()});
}

std::optional<CompareOp> ExpressionParser::comparison_operator() {
  if (accept("is")) return accept("not") ? CompareOp::IsNot : CompareOp::Is;
  if (accept("not")) {
    expect("in");
    return CompareOp::NotIn;
  }
  for (const auto& [text, op] : kComparisons) {
    if (accept(text)) return op;
  }
  return std::nullopt;
}

ExprPtr ExpressionParser::comparison() {
  const Token& first = peek();
  ast::Compare chain{binary(1)};
  while (const auto op = comparison_operator()) chain.rest.emplace_back(*op, binary(1));
  return chain.rest.empty() ? chain.first : make(first, std::move(chain));
}

ExprPtr ExpressionParser::binary(int least_precedence) {
  const Token& first = peek();
  ExprPtr left = unary();
  for (;;) {
    const Infix* infix = find_infix(peek().text());
    if (infix == nullptr || infix->precedence < least_precedence) return left;
    take();
    left = make(first, ast::Binary{infix->op, left, binary(infix->precedence + 1)});
  }
}

ExprPtr ExpressionParser::unary() {
  const Token& first = peek();
  if (at("-") || at("+") || at("~")) {
    const Nesting nesting(*this);
    const ast::UnaryOp op = at("-")   ? ast::UnaryOp::Negate
                            : at("+") ? ast::UnaryOp::Plus
                                      : ast::UnaryOp::Invert;
    take();
    return make(first, ast::Unary{op, unary()});
  }
  ExprPtr base = primary();
  if (!accept("**")) return base;
  const Nesting nesting(*this);
  return make(first, ast::Binary{BinaryOp::Pow, base, unary()});
}

ExprPtr ExpressionParser::primary() {
  const Token& first = peek();
  ExprPtr value = atom();
  for (;;) {
    if (accept(".")) {
      value = make(first, ast::Attribute{value, name()});
    } else if (accept("(")) {
      value = make(first, call(value));
    } else if (accept("[")) {
      ast::Subscript subscript{value, tuple_of(&ExpressionParser::index)};
      expect("]");
      value = make(first, std::move(subscript));
    } else {
      return value;
    }
  }
}

ast::Call ExpressionParser::call(ExprPtr callee) {
  ast::Call call{std::move(callee)};
  while (!accept(")")) {
    const Token& first = peek();
    if (at("**")) refuse("`**` in a call", "pass each keyword by name", first.where());
    if (at("=", 1)) {
      keyword_argument(call);
    } else if (!call.keywords.empty() && starts_expression()) {
      throw InputError("a positional argument cannot follow a keyword argument", {}, first.where());
    } else {
      ExprPtr argument = starred();
      if (at("for")) {
        ast::Comprehension loop = comprehension(nullptr, argument);
        loop.is_generator = true;
        argument = make(first, std::move(loop));
      }
      call.arguments.push_back(argument);
    }
    if (!accept(",") && !at(")")) unexpected("`,` or `)`");
  }
  return call;
}

void ExpressionParser::keyword_argument(ast::Call& call) {
  const Token& first = peek();
  const Symbol keyword = name();
  if (std::ranges::any_of(call.keywords, [&](const auto& given) { return given.first == keyword; })) {
    throw InputError(fmt::format("the keyword `{}` is given twice", keyword.text()), {}, first.where());
  }
  expect("=");
  call.keywords.emplace_back(keyword, expression());
}

ExprPtr ExpressionParser::index() {
  const Token& first = peek();
  ast::Slice slice{at(":") ? nullptr : expression()};
  if (!accept(":")) return slice.start;
  if (starts_expression()) slice.stop = expression();
  if (accept(":") && starts_expression()) slice.step = expression();
  return make(first, std::move(slice));
}

ExprPtr ExpressionParser::atom() {
  const Token& first = peek();
  if (accept(TokenKind::Name)) return make(first, ast::Name{first.text()});
  if (accept(TokenKind::Number)) return make(first, number_value(first));
  if (first.kind == TokenKind::String) return strings();
  if (accept("None")) return make(first, ast::Literal{ast::None{}});
  if (accept("...")) return make(first, ast::Literal{ast::Ellipsis{}});
  if (accept("True") || accept("False")) return make(first, ast::Literal{first.text() == "True"});
  if (at("(")) return sequence(")");
  if (at("[")) return sequence("]");
  if (at("{")) return dict();
  unexpected("an expression");
}

ExprPtr ExpressionParser::strings() {
  const Token& first = peek();
  const FieldParser parse_field = [this](const CodeLine& line, int begin, int end) {
    ExpressionParser field(tokenize_stretch(line, begin, end), depth_);
    ExprPtr value = field.expression_list();
    field.expect_end();
    return value;
  };
  ast::FString string{{ast::FString::Part{}}};
  while (peek().kind == TokenKind::String) append_string(take(), parse_field, string);
  if (string.parts.size() == 1) return make(first, ast::Literal{string.parts[0].text});
  if (string.parts.back().text.empty()) string.parts.pop_back();
  return make(first, std::move(string));
}

ExprPtr ExpressionParser::sequence(std::string_view closer) {
  const Token& first = take();
  std::vector<ExprPtr> items;
  if (!at(closer)) {
    ExprPtr head = starred();
    if (at("for")) {
      ast::Comprehension loop = comprehension(nullptr, head);
      loop.is_generator = closer == ")";
      expect(closer);
      return make(first, std::move(loop));
    }
    if (!std::holds_alternative<ast::Starred>(head->node) && accept(")")) return head;
    items = items_after(head, &ExpressionParser::starred);
  }
  if (!accept(closer)) unexpected(fmt::format("`,` or `{}`", closer));
  return closer == ")" ? make(first, ast::Tuple{std::move(items)}) : make(first, ast::List{std::move(items)});
}

ExprPtr ExpressionParser::dict() {
  const Token& first = take();
  ast::Dict dict;
  while (!accept("}")) {
    if (at("**")) refuse("`**` in a dict", "write each key out", peek().where());
    ExprPtr key = expression();
    if (at(",") || at("}") || at("for")) refuse("a set", "write a list or a tuple", first.where());
    expect(":");
    ExprPtr value = expression();
    if (dict.items.empty() && at("for")) {
      ast::Comprehension loop = comprehension(key, value);
      expect("}");
      return make(first, std::move(loop));
    }
    dict.items.emplace_back(key, value);
    if (!accept(",") && !at("}")) unexpected("`,` or `}`");
  }
  return make(first, std::move(dict));
}

ast::Comprehension ExpressionParser::comprehension(ExprPtr key, ExprPtr element) {
  const Nesting nesting(*this);
  if (std::holds_alternative<ast::Starred>(element->node)) {
    throw InputError("a comprehension's element cannot be starred", "put the comprehension in brackets",
                     element->where);
  }
  expect("for");
  ast::Comprehension loop{std::move(key), std::move(element), loop_target()};
  expect("in");
  loop.source = logical(/*is_and=*/false);
  if (accept("if")) loop.condition = logical(/*is_and=*/false);
  if (at("for")) refuse("a second `for` in a comprehension", "write a `for` statement", peek().where());
  if (at("if")) refuse("a second `if` in a comprehension", "join the conditions with `and`", peek().where());
  return loop;
}

}  // namespace culprit::engine
