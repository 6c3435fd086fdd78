#pragma once

#include "probes/repair/source.h"

namespace culprit::probes::repair {

/// Changes to a config's code, which become one JSON Patch. Every position is one of the unchanged source.
class Edit {
 public:
  explicit Edit(const Source& source) : source_(source) {}

  Edit& replace(Span span, std::string code);
  /// Adds such as ".clone()" after an expression, with the brackets that it needs.
  Edit& append(const Expr& expr, std::string_view suffix);
  /// Leaves `inner` in the place of `outer`.
  Edit& unwrap(const Expr& outer, const Expr& inner);
  Edit& rename(const Operation& call, std::string name);
  /// Puts such as ".flatten(1)" in the place of a method's call, and keeps what that is called on.
  Edit& replace_method(const Operation& call, std::string code);
  /// Replaces the argument if it is given, by keyword or at `place`, and otherwise adds the keyword.
  Edit& set_argument(const Operation& call, std::string_view keyword, const std::string& value,
                     std::optional<std::size_t> place = {});
  /// Takes out an argument that has a keyword, or an item that follows another.
  Edit& remove_argument(const Expr& argument);

  /// `code` may be several lines where the statement begins a line.
  Edit& insert_before(const Stmt& statement, std::string_view code);
  Edit& insert_after(const Stmt& statement, std::string_view code);
  Edit& add_first_line(const Snippet& block, std::string_view code);
  Edit& add_line(const Snippet& block, std::string_view code);
  Edit& remove(const Stmt& statement);
  /// Puts it under a header such as "with torch.no_grad():".
  Edit& wrap(const Stmt& statement, std::string_view header);

  /// For entries that are not code.
  Edit& set_flag(std::string pointer, bool value);
  Edit& remove_entry(std::string pointer);

  /// Empty if nothing changes.
  engine::Json patch() const;

 private:
  /// What comes before `span` on its line.
  std::string text_before(Span span) const;
  bool begins_line(const Stmt& statement) const;
  /// The end of the statement's last line, unless another statement follows it there.
  std::optional<Span> line_end(const Stmt& statement) const;
  std::string new_text(const Snippet& snippet) const;

  const Source& source_;
  std::vector<std::pair<Span, std::string>> splices_;
  std::vector<std::pair<std::string, bool>> flags_;
  std::vector<std::string> removed_;
};

}  // namespace culprit::probes::repair
