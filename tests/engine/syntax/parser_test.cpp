#include "engine/syntax/parser.h"

#include <fmt/core.h>

#include <random>

#include "engine/syntax/walk.h"
#include "tests/support/catch.h"
#include "tests/support/input_error.h"

using namespace culprit;
using namespace culprit::engine;
using culprit::testing::refusal_of;

namespace {

/// The tree, with each node as the source text that its location covers, and its children in brackets.
std::string outline(const ast::Expr& expr, const std::string& code) {
  std::string children;
  ast::for_each_child(expr, [&](const ast::Expr& child) {
    children += (children.empty() ? "" : " | ") + outline(child, code);
  });
  return children.empty() ? code.substr(expr.where.begin, expr.where.end - expr.where.begin)
                          : "<" + children + ">";
}

template <class T>
T literal(std::string_view code) {
  return std::get<T>(std::get<ast::Literal>(parse_expression(code)->node).value);
}

/// A random expression with every bracket written out, and its outline.
std::pair<std::string, std::string> random_expression(std::mt19937& random, int depth) {
  if (depth == 0) {
    const std::string leaf = std::vector<std::string>{"x", "größe", "1.5e-3", "'a)'", "None"}[random() % 5];
    return {leaf, leaf};
  }
  const std::vector<std::string> forms{"({} + {})", "({}**{})",     "({} not in {})", "({} or {})",
                                       "({})[{}]",  "({})(k = {})", "[{}, {},]",      "{{{}: {}}}"};
  const auto [left, left_outline] = random_expression(random, static_cast<int>(random() % depth));
  const auto [right, right_outline] = random_expression(random, depth - 1);
  return {fmt::format(fmt::runtime(forms[random() % forms.size()]), left, right),
          fmt::format("<{} | {}>", left_outline, right_outline)};
}

}  // namespace

TEST_CASE("operators bind as in Python") {
  const auto [code, expected] = GENERATE(table<std::string, std::string>({
      {"a + b * c", "<a | <b | c>>"},
      {"a - b - c", "<<a | b> | c>"},
      {"a ** b ** c", "<a | <b | c>>"},
      {"-a ** -b", "<<a | <b>>>"},
      {"a @ b // c % d", "<<<a | b> | c> | d>"},
      {"a | b ^ c & d + e", "<a | <b | <c | <d | e>>>>"},
      {"a < b & c <= d", "<a | <b | c> | d>"},
      {"not a is not b and c or d", "<<<<a | b>> | c> | d>"},
      {"a if b else c if d else e", "<a | b | <c | d | e>>"},
      {"~a.b(c, *d, k=e)[f]", "<<<<a> | c | <d> | e> | f>>"},
      {"a[:, 1:, ::2, ..., None]", "<a | <: | <1> | <2> | ... | None>>"},
      {"(a), (b,), ()", "<a | <b> | ()>"},
      {"[a for b, c in d if e]", "<a | <b | c> | d | e>"},
      {"sum(a for a in b)", "<sum | <a | a | b>>"},
      {"{a: b for a in c}", "<a | b | a | c>"},
      {"f'{a[\"}\"]:.3f} and {b != c}'", "<<a | \"}\"> | <b | c>>"},
  }));
  CHECK(outline(*parse_expression(code), code) == expected);
}

TEST_CASE("random expressions keep their structure and places") {
  std::mt19937 random(1);
  for (int i = 0; i < 300; ++i) {
    const auto [code, expected] = random_expression(random, 5);
    REQUIRE(outline(*parse_expression(code), code) == expected);
  }
}

TEST_CASE("literals have Python's values") {
  CHECK(literal<std::int64_t>("1_000") == 1000);
  CHECK(literal<std::int64_t>("0xfe") == 254);
  CHECK(literal<std::int64_t>("0b101") == 5);
  CHECK(literal<double>("1e-3") == 0.001);
  CHECK(literal<double>(".5") == 0.5);
  CHECK(literal<double>("2.") == 2.0);
  CHECK(literal<double>("1.E+2") == 100.0);
  CHECK(literal<std::string>(R"('a\n\x41\u00e9\101\d' r'\n')") == "a\nAéA\\d\\n");
  CHECK(literal<std::string>("f'{{}}'") == "{}");
}

TEST_CASE("an f-string is split into text, values and formats") {
  const auto parts =
      std::get<ast::FString>(parse_expression("f'loss {a:>8.3f}, {b!r} {c=}' '!'")->node).parts;
  REQUIRE(parts.size() == 4);
  CHECK(parts[0].text == "loss ");
  CHECK(parts[0].spec == ">8.3f");
  CHECK(parts[1].repr);
  CHECK(parts[2].text == " c=");
  CHECK(parts[3].text == "!");
  CHECK(parts[3].value == nullptr);
}

TEST_CASE("blocks nest by indentation, and brackets continue a line") {
  const ast::Block block =
      parse_block({"for i, x in xs:  # each", "    if i: continue", "", "    elif x:", "        y = z = f(1,",
                   "  2)", "    else: y += 1", "with a(), b(): pass", "assert y, 'why'", "return"});
  std::string order;
  ast::walk(block, [&](const ast::Stmt& statement) {
    order += fmt::format("{}:{} ", statement.where.pointer, ast::expressions_of(statement).size());
  });
  CHECK(order == "/0:2 /1:1 /1:0 /3:1 /4:3 /6:2 /7:2 /7:0 /8:2 /9:0 ");

  const Location call = parse_block({"f(1,", "2)"})[0].where;
  CHECK(call.continues);
  CHECK(call.end == 4);
}

TEST_CASE("what the language leaves out is refused where it stands") {
  const auto [lines, message, pointer, begin] =
      GENERATE(table<std::vector<std::string>, std::string, std::string, int>({
          {{"import os"}, "`import` is not part", "/0", 0},
          {{"x = 1", "while x: pass"}, "`while` is not part", "/1", 0},
          {{"f(lambda x: x)"}, "`lambda` is not part", "/0", 2},
          {{"with a as b: pass"}, "`as` is not part", "/0", 7},
          {{"f(**k)"}, "`**` in a call", "/0", 2},
          {{"x = {1, 2}"}, "a set", "/0", 4},
          {{"[a for a in b for b in c]"}, "a second `for`", "/0", 14},
          {{"a, *b = c"}, "a starred target", "/0", 3},
          {{"f(x) = 1"}, "can be assigned to", "/0", 0},
          {{"a, b += 1"}, "takes one target", "/0", 0},
          {{"f(a=1, 2)"}, "cannot follow a keyword", "/0", 7},
          {{"f(a=1, a=2)"}, "given twice", "/0", 7},
          {{"y = f(x", "z = 1"}, "never closed", "/0", 5},
          {{"y = (x]"}, "does not match", "/0", 6},
          {{"y = 'abc"}, "never closed", "/0", 4},
          {{"y = x –1"}, "unexpected character `–`", "/0", 6},
          {{"y = 1x"}, "not a number", "/0", 4},
          {{"y = 010"}, "not a number", "/0", 4},
          {{"y = 99999999999999999999"}, "does not fit", "/0", 4},
          {{"y = f'{}'"}, "expected an expression", "/0", 7},
          {{"y = 1 +"}, "found the end of the line", "/0", 7},
          {{"a", "  b"}, "is indented", "/1", 0},
          {{"if a:", "b"}, "has no body", "/0", 0},
          {{"if a:", "    b", "  c"}, "matches none", "/2", 0},
          {{"if a:", "\tb", "    c"}, "matches none", "/2", 0},
          {{"# a\rb"}, "holds one line", "/0", 3},
          {{"a\nb"}, "holds one line", "/0", 1},
      }));
  const InputError error = refusal_of([&code = lines] { parse_block(code); });
  CHECK_THAT(error.what(), has_text(message));
  CHECK(error.where->pointer == pointer);
  CHECK(error.where->begin == begin);
}

TEST_CASE("no depth of code overflows the stack") {
  const auto [before, after] = GENERATE(table<std::string, std::string>({{"(", ")"},
                                                                         {"-", ""},
                                                                         {"not ", ""},
                                                                         {"", "+x"},
                                                                         {"", ".a"},
                                                                         {"x**", ""},
                                                                         {"x if x else ", ""},
                                                                         {"[x for x in ", "]"},
                                                                         {"[x for x[", "] in x]"}}));
  std::string head, tail;
  for (int i = 0; i < 20000; ++i) {
    head += before;
    tail += after;
  }
  CHECK_THAT(refusal_of([&] { parse_expression(head + "x" + tail); }).what(), has_text("more than"));
}
