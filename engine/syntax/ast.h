// The syntax tree of the config language, a subset of Python.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/location.h"
#include "engine/syntax/symbol.h"

namespace culprit::engine::ast {

struct Expr;
using ExprPtr = std::shared_ptr<const Expr>;

struct None {};
struct Ellipsis {};
struct Literal {
  std::variant<None, Ellipsis, bool, std::int64_t, double, std::string> value;
};
struct Name {
  Symbol id;
};
struct FString {
  /// `text`, then `value` (null in a last part of plain text) formatted by `spec`, such as ".3f".
  struct Part {
    std::string text;
    ExprPtr value;
    std::string spec;
    bool repr = false;
  };
  std::vector<Part> parts;
};
/// `*value`, in a call, a tuple or a list.
struct Starred {
  ExprPtr value;
};
struct Tuple {
  std::vector<ExprPtr> items;
};
struct List {
  std::vector<ExprPtr> items;
};
struct Dict {
  std::vector<std::pair<ExprPtr, ExprPtr>> items;
};
/// A list, generator or (with `key`) dict comprehension. `condition` may be null.
struct Comprehension {
  ExprPtr key, element, target, source, condition;
  bool is_generator = false;
};
struct Attribute {
  ExprPtr object;
  Symbol name;
};
struct Call {
  ExprPtr callee;
  std::vector<ExprPtr> arguments;
  std::vector<std::pair<Symbol, ExprPtr>> keywords;
};
/// Each part may be null.
struct Slice {
  ExprPtr start, stop, step;
};
/// `a[i, j]` has a Tuple as its index.
struct Subscript {
  ExprPtr object, index;
};

enum class UnaryOp : std::uint8_t { Negate, Plus, Invert, Not };
struct Unary {
  UnaryOp op;
  ExprPtr operand;
};
enum class BinaryOp : std::uint8_t { Add, Sub, Mul, Div, FloorDiv, Mod, Pow, MatMul, BitAnd, BitOr, BitXor };
struct Binary {
  BinaryOp op;
  ExprPtr left, right;
};
enum class CompareOp : std::uint8_t { Eq, Ne, Lt, Le, Gt, Ge, Is, IsNot, In, NotIn };
/// A chain such as `0 <= a < b`.
struct Compare {
  ExprPtr first;
  std::vector<std::pair<CompareOp, ExprPtr>> rest;
};
struct Logical {
  bool is_and;
  ExprPtr left, right;
};
struct Conditional {
  ExprPtr condition, if_true, if_false;
};

struct Expr {
  Location where;
  std::variant<Literal, Name, FString, Starred, Tuple, List, Dict, Comprehension, Attribute, Call, Slice,
               Subscript, Unary, Binary, Compare, Logical, Conditional>
      node;
  int height = 1;  ///< Of the tree from here down. The parser bounds it, so code may recurse over a tree.
};

struct Stmt;
using Block = std::vector<Stmt>;

struct Evaluate {
  ExprPtr value;
};
/// `a = b = value`. A target is a Name, Attribute, Subscript, or a Tuple or List of targets.
struct Assign {
  std::vector<ExprPtr> targets;
  ExprPtr value;
};
struct AugmentedAssign {
  BinaryOp op;
  ExprPtr target, value;
};
struct Return {
  ExprPtr value;  ///< May be null.
};
struct Assert {
  ExprPtr condition, message;  ///< `message` may be null.
};
/// `elif` is an If alone in `otherwise`.
struct If {
  ExprPtr condition;
  Block body, otherwise;
};
struct For {
  ExprPtr target, source;
  Block body;
};
struct With {
  std::vector<ExprPtr> managers;
  Block body;
};
struct Continue {};
struct Break {};
struct Pass {};

struct Stmt {
  Location where;  ///< Of a compound statement, its first line.
  std::variant<Evaluate, Assign, AugmentedAssign, Return, Assert, If, For, With, Continue, Break, Pass> node;
};

/// One of a function's inputs: "width" or "stride=1".
struct Parameter {
  Symbol name;
  ExprPtr fallback;  ///< Null if the argument is required.
};

}  // namespace culprit::engine::ast
