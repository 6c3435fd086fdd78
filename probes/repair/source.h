// A config's code, parsed so that every node knows its exact text, also where it spans several lines.
#pragma once

#include "engine/config/config.h"
#include "probes/core/site.h"
#include "probes/repair/syntax.h"

namespace culprit::probes::repair {

/// One block or one expression of the config. An expression is held as a block of one statement.
struct Snippet {
  int index = 0;
  std::string pointer;
  std::string owner;  ///< The object, module type or function that it belongs to. Empty in a phase.
  bool is_block = true;
  std::string text;  ///< A block's lines, joined by '\n'.
  ast::Block block;

  const Expr* expression() const;  ///< Null for a block.
};

/// A stretch of a snippet's text, in bytes.
struct Span {
  Span(int snippet, int begin, int end) : snippet(snippet), begin(begin), end(end) {}
  Span(const Expr& expr);
  Span(const Stmt& statement);  ///< With the blocks inside it.

  bool contains(const Span& inner) const {
    return snippet == inner.snippet && begin <= inner.begin && inner.end <= end;
  }
  Span start() const { return {snippet, begin, begin}; }
  Span finish() const { return {snippet, end, end}; }

  int snippet, begin, end;
};

/// What a site points at. `expr` is null where that is a whole statement, and both are if it is no code.
struct Place {
  const Stmt* statement = nullptr;
  const Expr* expr = nullptr;
};

/// The standard loop is here as if it were written out, and so is each empty block of a phase.
class Source {
 public:
  explicit Source(const engine::Config& config);

  const engine::Config& config() const { return config_; }
  const engine::Json& document() const { return *document_; }
  const std::vector<Snippet>& snippets() const { return snippets_; }
  const Snippet& snippet_of(Span span) const { return snippets_[span.snippet]; }
  const Snippet* snippet_at(std::string_view pointer) const;
  /// `block` is "before", "step" or "after".
  const Snippet& phase_block(std::size_t phase, std::string_view block) const;

  std::string text(Span span) const;
  /// With the brackets that group it, if it has any.
  Span grouped(const Expr& expr) const;
  /// Its text, in brackets if an operator or a method needs them.
  std::string operand(const Expr& expr) const;

  Place find(const Site& site) const;
  /// For a location in the config's own trees.
  Place find(const Location& where, std::string_view op) const;
  Exprs find_all(const std::function<bool(const Expr&)>& wanted) const;
  Exprs calls_of(Words names) const;
  /// This and the code that is written like it, as a loss often is in each phase.
  Exprs twins_of(const Expr& expr) const;

  /// The statements that hold this, outermost first.
  std::vector<const Stmt*> statements_around(Span span) const;
  const Expr* parent(const Expr& expr) const;
  /// For a variable, what its block last assigned to it. Otherwise the expression itself.
  const Expr* origin(const Expr* expr) const;
  /// The numbers that this stands for, through constant objects and the parameters of module types and
  /// functions.
  Exprs constants_behind(const Expr& expr) const;
  /// The number that this comes to, however it is spelled: `-INF`, `float('-Inf')`, `-math.inf`.
  std::optional<double> value_of(const Expr* expr, int depth = 0) const;

 private:
  void add(const std::string& pointer, const std::string& owner);
  Exprs values_of(const Expr& variable) const;

  const engine::Config& config_;
  std::shared_ptr<const engine::Json> document_;
  std::vector<Snippet> snippets_;
};

}  // namespace culprit::probes::repair
