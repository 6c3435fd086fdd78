#include "cli/import/missing_ops.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/input_error.h"
#include "cli/export/names.h"
#include "engine/lang/library.h"
#include "engine/lang/members.h"
#include "engine/ops/op.h"
#include "engine/syntax/walk.h"

namespace culprit::cli {

using namespace engine;

namespace {

/// The keywords of an op or a layer. Null for anything else.
const Signature* signature_of(const Value& callee) {
  if (const auto* function = callee.object<OpFunction>()) return &function->op.function.signature();
  if (const auto* function = callee.object<NativeFunction>()) return &function->native.signature();
  return nullptr;
}

class Survey {
 public:
  Survey(const Config& config, const std::vector<std::string>& tensor_members)
      : tensor_members_(tensor_members), own_names_(names_in(config).bound) {
    own_names_.insert("self");
    for (const ModuleConfig& module : config.modules) {
      for (const NamedExpr& layer : module.layers) visit(*layer.value);
      for (const ast::Block* block : {&module.init, &module.forward.body}) {
        ast::walk(*block, [this](const ast::Stmt& statement) {
          for (const ast::Expr* expr : ast::expressions_of(statement)) visit(*expr);
        });
      }
    }
    for (const NamedExpr& object : config.objects) visit(*object.value);
  }

  std::map<std::string, int> first_line;

 private:
  /// "torch.linalg.norm", or nothing if the expression does not start at a name of the engine's.
  std::string library_path(const ast::Expr& expr) const {
    if (const auto* name = std::get_if<ast::Name>(&expr.node))
      return own_names_.contains(name->id.text()) ? "" : name->id.text();
    const auto* attribute = std::get_if<ast::Attribute>(&expr.node);
    const std::string owner = attribute != nullptr ? library_path(*attribute->object) : "";
    return owner.empty() ? "" : owner + "." + attribute->name.text();
  }

  static std::optional<Value> look_up(const ast::Expr& path) {
    const auto* attribute = std::get_if<ast::Attribute>(&path.node);
    if (attribute == nullptr) return library().attribute(std::get<ast::Name>(path.node).id);
    const std::optional<Value> owner = look_up(*attribute->object);
    return owner ? find_attribute(*owner, attribute->name) : std::nullopt;
  }

  void visit(const ast::Expr& expr) {
    if (const std::string path = library_path(expr); !path.empty()) {
      if (!look_up(expr)) first_line.emplace(path, expr.where.line);
      return;
    }
    if (const auto* call = std::get_if<ast::Call>(&expr.node)) check_keywords(*call);
    if (const auto* attribute = std::get_if<ast::Attribute>(&expr.node))
      check_tensor_member(attribute->name, expr.where.line);
    ast::for_each_child(expr, [this](const ast::Expr& child) { visit(child); });
  }

  void check_keywords(const ast::Call& call) {
    const std::string path = library_path(*call.callee);
    const std::optional<Value> callee = path.empty() ? std::nullopt : look_up(*call.callee);
    const Signature* signature = callee ? signature_of(*callee) : nullptr;
    for (const auto& [keyword, value] : call.keywords) {
      try {
        if (signature != nullptr) signature->check_keyword(keyword);
      } catch (const InputError&) {
        first_line.emplace(fmt::format("{}({}=)", path, keyword.text()), value->where.line);
      }
    }
  }

  void check_tensor_member(Symbol name, int line) {
    if (std::ranges::count(tensor_members_, name.text()) == 0) return;
    if (library().at("torch.Tensor").attribute(name) || find_op(name, kProperty) != nullptr) return;
    first_line.emplace("Tensor." + name.text(), line);
  }

  const std::vector<std::string>& tensor_members_;
  std::set<std::string> own_names_;
};

}  // namespace

std::vector<std::string> missing_ops(const Config& config, const std::vector<std::string>& tensor_members) {
  std::vector<std::string> missing;
  for (const auto& [name, line] : Survey(config, tensor_members).first_line)
    missing.push_back(fmt::format("{}:{}: {}", config.file.string(), line, name));
  return missing;
}

}  // namespace culprit::cli
