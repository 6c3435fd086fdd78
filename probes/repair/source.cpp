#include "probes/repair/source.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/config/json_source.h"
#include "engine/syntax/lexer.h"
#include "engine/syntax/parser.h"
#include "engine/syntax/walk.h"

namespace culprit::probes::repair {
namespace {

using engine::CodeLine;
using engine::Json;
using engine::TokenKind;

constexpr std::string_view kBlanks = " \t\n";

/// In these trees a location's `line` is the snippet, and its columns are offsets in the snippet's text.
CodeLine located(std::string text, int snippet, int offset) {
  CodeLine line{.text = std::move(text), .line = snippet};
  line.columns.resize(line.text.size() + 1);
  std::iota(line.columns.begin(), line.columns.end(), offset);
  return line;
}

/// Each statement as one line, with spaces in place of its comments and line breaks.
std::vector<CodeLine> unbroken(const std::vector<CodeLine>& lines) {
  std::vector<CodeLine> statements;
  if (lines.empty()) return statements;
  std::string text;
  int start = 0;
  for (const engine::Token& token : engine::tokenize_block(lines)) {
    if (token.kind == TokenKind::Newline) {
      statements.push_back(located(std::exchange(text, {}), token.line->line, start));
    } else if (token.kind < TokenKind::Newline) {
      if (text.empty()) {
        start = token.line->columns[0];
        text = token.line->text.substr(0, token.begin);
      }
      text.resize(token.line->columns[token.begin] - start, ' ');
      text += token.text();
    }
  }
  return statements;
}

std::string child(const std::string& pointer, const std::string& key) {
  return (Json::json_pointer(pointer) / key).to_string();
}

/// The line of the standard loop that reports locate at this object, or nothing.
std::string_view standard_call(const Site& site) {
  if (site.pointer == "/objects/model") return "model";
  if (site.pointer == "/objects/criterion") return "criterion";
  return site.pointer == "/objects/optimizer" ? "step" : "";
}

}  // namespace

const Expr* Snippet::expression() const {
  return is_block ? nullptr : as<ast::Evaluate>(&block.front())->value.get();
}

Span::Span(const Expr& expr) : Span(expr.where.line, expr.where.column, expr.where.end_column) {}

Span::Span(const Stmt& statement)
    : Span(statement.where.line, statement.where.column, statement.where.end_column) {
  for (const ast::Block* block : blocks_of(statement)) {
    if (!block->empty()) end = Span(block->back()).end;
  }
}

Source::Source(const engine::Config& config) : config_(config), document_(config.document) {
  if (config.standard_loop) {
    const auto written_out = std::make_shared<Json>(*config.document);
    (*written_out)["phases"] = engine::standard_phases(config.data);
    document_ = written_out;
  }
  for (const engine::NamedExpr& object : config.objects)
    add("/objects/" + object.name.text(), object.name.text());
  for (const engine::FunctionConfig& function : config.functions) {
    for (const char* block : {"/inputs", "/body"})
      add("/functions/" + function.name.text() + block, function.name.text());
  }
  for (const engine::ModuleConfig& module : config.modules) {
    const std::string& type = module.name.text();
    const std::string pointer = "/modules/" + type;
    for (const char* block : {"params", "init", "forward"}) add(child(pointer, block), type);
    for (const engine::NamedExpr& layer : module.layers)
      add(child(pointer + "/layers", layer.name.text()), type);
    for (const auto& method : module.methods) add(pointer + "/methods/" + method.name.text() + "/body", type);
  }
  for (std::size_t phase = 0; phase < config.phases.size(); ++phase) {
    for (const char* block : {"before", "step", "after"}) add(fmt::format("/phases/{}/{}", phase, block), "");
  }
}

void Source::add(const std::string& pointer, const std::string& owner) {
  const Json entry = document_->value(Json::json_pointer(pointer), Json::array());
  Snippet snippet{static_cast<int>(snippets_.size()), pointer, owner, entry.is_array()};
  if (snippet.is_block) {
    std::vector<CodeLine> lines;
    for (const Json& line : entry) {
      if (!lines.empty()) snippet.text += '\n';
      lines.push_back(located(line, snippet.index, static_cast<int>(snippet.text.size())));
      snippet.text += lines.back().text;
    }
    snippet.block = engine::parse_block(unbroken(lines), {.by_return = true, .by_break = true});
  } else {
    snippet.text = entry;
    const ast::ExprPtr value = engine::parse_expression(located(snippet.text, snippet.index, 0));
    snippet.block.push_back({value->where, ast::Evaluate{value}});
  }
  snippets_.push_back(std::move(snippet));
}

const Snippet* Source::snippet_at(std::string_view pointer) const {
  const auto found = std::ranges::find(snippets_, pointer, &Snippet::pointer);
  return found != snippets_.end() ? &*found : nullptr;
}

const Snippet& Source::phase_block(std::size_t phase, std::string_view block) const {
  return *snippet_at(fmt::format("/phases/{}/{}", phase, block));
}

std::string Source::text(Span span) const {
  return snippet_of(span).text.substr(span.begin, span.end - span.begin);
}

Span Source::grouped(const Expr& expr) const {
  const Span span(expr);
  const std::string& code = snippet_of(span).text;
  if (span.begin == 0) return span;
  const std::size_t open = code.find_last_not_of(kBlanks, span.begin - 1);
  const std::size_t close = code.find_first_not_of(kBlanks, span.end);
  if (std::max(open, close) == std::string::npos || code[open] != '(' || code[close] != ')') return span;
  const Expr* outer = parent(expr);
  const bool of_a_call = as<ast::Call>(outer) != nullptr && Span(*outer).end == close + 1;
  return of_a_call ? span : Span(span.snippet, static_cast<int>(open), static_cast<int>(close + 1));
}

std::string Source::operand(const Expr& expr) const {
  return is_primary(expr) ? text(grouped(expr)) : "(" + text(expr) + ")";
}

Place Source::find(const Site& site) const {
  const auto phase = std::ranges::find(config_.phases, site.phase, &engine::PhaseConfig::name);
  if (config_.standard_loop && phase != config_.phases.end() && !standard_call(site).empty()) {
    for (const Stmt& statement : phase_block(phase - config_.phases.begin(), "step").block) {
      const Exprs calls = repair::calls_of(statement, {standard_call(site)});
      if (!calls.empty()) return {&statement, calls.front()};
    }
  }
  return find({.pointer = site.pointer, .column = site.column, .end_column = site.end_column}, site.op);
}

Place Source::find(const Location& where, std::string_view op) const {
  const auto entry =
      engine::JsonEntry(config_.text, *config_.document, *config_.spans).nearest(where.pointer);
  const Snippet* snippet = snippet_at(where.pointer);
  if (snippet == nullptr) snippet = snippet_at(where.pointer.substr(0, where.pointer.rfind('/')));
  if (snippet == nullptr || entry.pointer() != where.pointer || !entry.value().is_string()) return {};

  int line_start = 0;
  if (snippet->is_block) {
    const Json& lines = document_->at(Json::json_pointer(snippet->pointer));
    for (int i = 0; i < std::stoi(entry.key()); ++i) line_start += lines[i].get<std::string>().size() + 1;
  }
  const CodeLine line = entry.code();
  const auto offset_of = [&](int column) {
    return line_start +
           static_cast<int>(std::ranges::lower_bound(line.columns, column) - line.columns.begin());
  };
  const int begin = offset_of(where.column), end = offset_of(where.end_column);
  const auto around = statements_around({snippet->index, begin, begin});
  if (around.empty()) return {};

  // A location ends with its first line, so `a.f(...).g()` and its `a.f(...)` can share one.
  const Exprs matches = repair::find_all(*around.back(), [&](const Expr& expr) {
    return Span(expr).begin == begin && std::min(Span(expr).end, line_start + line.size()) == end;
  });
  const auto named = std::ranges::find(matches, op, [](const Expr* expr) { return Operation(expr).name; });
  return {around.back(), named != matches.end() ? *named : matches.empty() ? nullptr : matches.back()};
}

Exprs Source::find_all(const std::function<bool(const Expr&)>& wanted) const {
  Exprs found;
  for (const Snippet& snippet : snippets_) {
    for (const Stmt& statement : snippet.block) {
      std::ranges::copy(repair::find_all(statement, wanted), std::back_inserter(found));
    }
  }
  return found;
}

Exprs Source::calls_of(Words names) const {
  return find_all([&](const Expr& expr) { return Operation(&expr).is(names); });
}

Exprs Source::twins_of(const Expr& expr) const {
  const auto is_phase = [&](const Expr& code) { return snippet_of(code).owner.empty(); };
  return find_all([&](const Expr& other) {
    return &other == &expr || (is_phase(expr) && is_phase(other) && text(other) == text(expr));
  });
}

std::vector<const Stmt*> Source::statements_around(Span span) const {
  std::vector<const Stmt*> around;
  ast::walk(snippet_of(span).block, [&](const Stmt& statement) {
    if (Span(statement).contains(span)) around.push_back(&statement);
  });
  return around;
}

const Expr* Source::parent(const Expr& expr) const {
  const Exprs parents = repair::find_all(*statements_around(expr).back(), [&](const Expr& outer) {
    bool holds = false;
    ast::for_each_child(outer, [&](const Expr& inner) { holds |= &inner == &expr; });
    return holds;
  });
  return parents.empty() ? nullptr : parents.front();
}

const Expr* Source::origin(const Expr* expr) const {
  if (as<ast::Name>(expr) == nullptr) return expr;
  const Expr* value = expr;
  ast::walk(snippet_of(*expr).block, [&](const Stmt& statement) {
    if (Span(statement).end > Span(*expr).begin || !assigned_by(statement).contains(last_name(expr))) return;
    const auto* assignment = as<ast::Assign>(&statement);
    const bool plain = assignment != nullptr && as<ast::Name>(assignment->targets[0].get()) != nullptr;
    value = plain ? assignment->value.get() : expr;
  });
  return value;
}

Exprs Source::values_of(const Expr& variable) const {
  const std::string name = last_name(&variable), &owner = snippet_of(variable).owner;
  const Snippet* parameters = snippet_at("/modules/" + owner + "/params");
  if (parameters == nullptr) parameters = snippet_at("/functions/" + owner + "/inputs");
  for (std::size_t place = 0; parameters != nullptr && place < parameters->block.size(); ++place) {
    // As a statement, "width" is an expression and "stride=1" an assignment.
    const Stmt& parameter = parameters->block[place];
    if (last_name(ast::expressions_of(parameter).front()) != name) continue;
    const auto* fallback = as<ast::Assign>(&parameter);
    Exprs values;
    for (const Expr* call : calls_of({owner})) {
      const Expr* given = Operation(call).argument(name, place);
      if (given != nullptr || fallback != nullptr) values.push_back(given ? given : fallback->value.get());
    }
    return values;
  }
  const Snippet* object = snippet_at("/objects/" + name);
  return object != nullptr ? Exprs{object->expression()} : Exprs();
}

Exprs Source::constants_behind(const Expr& expr) const {
  Exprs seen{&expr}, numbers;
  for (std::size_t i = 0; i < seen.size(); ++i) {
    if (number_in(seen[i])) numbers.push_back(seen[i]);
    if (as<ast::Name>(seen[i]) == nullptr) continue;
    for (const Expr* value : values_of(*seen[i])) {
      if (std::ranges::count(seen, value) == 0) seen.push_back(value);
    }
  }
  return numbers;
}

std::optional<double> Source::value_of(const Expr* expr, int depth) const {
  constexpr int kMostNames = 8;  // They may stand for each other.
  if (expr == nullptr || depth > kMostNames || number_in(expr)) return number_in(expr);
  if (const auto* sign = as<ast::Unary>(expr); sign != nullptr && sign->op == ast::UnaryOp::Negate) {
    const std::optional<double> value = value_of(sign->operand.get(), depth);
    return value ? std::optional(-*value) : std::nullopt;
  }
  if (const Operation call(expr); call.is({"float"}) && !call.is_method && call.input() != nullptr) {
    const auto* literal = as<ast::Literal>(call.input());
    const auto* text = literal != nullptr ? std::get_if<std::string>(&literal->value) : nullptr;
    return text != nullptr ? std::strtod(text->c_str(), nullptr) : value_of(call.input(), depth);
  } else if (call.is({"mul"}) && call.call == nullptr) {
    const auto left = value_of(call.operands[0], depth), right = value_of(call.operands[1], depth);
    return left && right ? std::optional(*left * *right) : std::nullopt;
  }
  if (as<ast::Attribute>(expr) != nullptr) {
    if (last_name(expr) == "inf") return HUGE_VAL;
    const Snippet* member = snippet_at("/modules/" + snippet_of(*expr).owner + "/layers/" + last_name(expr));
    return member != nullptr ? value_of(member->expression(), depth + 1) : std::nullopt;
  }
  // A name that is being assigned is not a use of its value.
  const auto* assignment = as<ast::Assign>(statements_around(*expr).back());
  if (as<ast::Name>(expr) == nullptr || (assignment != nullptr && assignment->targets[0].get() == expr))
    return std::nullopt;
  const Exprs values = origin(expr) != expr ? Exprs{origin(expr)} : values_of(*expr);
  return values.size() == 1 ? value_of(values[0], depth + 1) : std::nullopt;
}

}  // namespace culprit::probes::repair
