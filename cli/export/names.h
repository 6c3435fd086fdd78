// What a config's code names, for the script's imports and the order of its definitions.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "engine/config/config.h"

namespace culprit::cli {

struct NameUse {
  std::set<std::string> read, bound, attributes;

  void add(const engine::ast::ExprPtr& expr);
  void add(const engine::ast::Block& block);
  void add(const std::vector<engine::ast::Parameter>& parameters);
  void add(const engine::FunctionConfig& function);

 private:
  void add(const engine::ast::Expr& expr);
  void bind(const engine::ast::Expr& target);
};

/// Of the code that can run during a phase.
NameUse names_in_loop(const engine::Config& config);
NameUse names_in(const engine::Config& config);

/// The config's modules, functions and objects, each after those that Python needs to define it.
std::vector<std::string> definition_order(const engine::Config& config);

}  // namespace culprit::cli
