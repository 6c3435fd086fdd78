#pragma once

#include <deque>
#include <sstream>

#include "engine/lang/interpreter.h"
#include "engine/syntax/parser.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"

namespace culprit::testing {

/// An interpreter on the CPU, whose Context is the current one for as long as it lives.
class Session {
 public:
  Session() { context.backend = backend_.get(); }

  /// Statements, one a line.
  void run(const std::string& code) {
    std::vector<std::string> lines;
    std::istringstream text(code);
    for (std::string line; std::getline(text, line);) lines.push_back(line);
    interpreter.run(blocks_.emplace_back(engine::parse_block(lines)));
  }

  engine::Value operator()(std::string_view expression) {
    return interpreter.evaluate(*expressions_.emplace_back(engine::parse_expression(expression)));
  }

  /// What the statements throw, which must be an `Error`.
  template <class Error = engine::OpError>
  Error error_of(const std::string& code) {
    try {
      run(code);
    } catch (const Error& error) {
      return error;
    }
    throw std::logic_error("nothing was refused in: " + code);
  }

 private:
  std::unique_ptr<kernels::Backend> backend_ = kernels::make_cpu_backend(1);
  std::deque<engine::ast::Block> blocks_;
  std::vector<engine::ast::ExprPtr> expressions_;

 public:
  engine::Context context;
  engine::Scoped<engine::Context*> current{engine::current_context, &context};
  engine::Interpreter interpreter;
};

}  // namespace culprit::testing
