#include "cli/export/script.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <map>

#include "base/input_error.h"
#include "cli/export/columns.h"
#include "cli/export/heading.h"
#include "cli/export/names.h"
#include "cli/export/python_text.h"
#include "engine/lang/library.h"
#include "engine/syntax/lexer.h"

namespace culprit::cli {

using namespace engine;

namespace {

constexpr std::string_view kSupport =
#include "embedded/script_support.py.inc"
    ;
constexpr std::string_view kGap = "\n\n\n";
constexpr const char* kScriptVariables[] = {"OPTIONS", "SPLITS", "STARTED", "load_model", "Any", "Iterator"};
constexpr const char* kFactories[] = {"arange",   "as_tensor", "empty", "eye",     "full",
                                      "linspace", "ones",      "rand",  "randint", "randn",
                                      "randperm", "tensor",    "zeros"};

std::string_view name_defined_by(std::string_view definition) {
  definition.remove_prefix(definition.find(' ') + 1);
  return definition.substr(0, definition.find_first_of("(:"));
}

/// The top-level definitions of script_support.py, which blank lines set apart.
std::vector<std::string_view> support_definitions() {
  std::vector<std::string_view> definitions;
  for (std::size_t at = kSupport.find(kGap); at != kSupport.npos;) {
    const std::size_t begin = at + kGap.size();
    at = kSupport.find(kGap, begin);
    definitions.push_back(kSupport.substr(begin, std::min(at, kSupport.size() - 1) - begin));
  }
  return definitions;
}

/// Those that `code` calls, and those that they call, which come before them.
std::string support_for(const std::string& code) {
  std::string support;
  std::vector<std::string_view> definitions = support_definitions();
  std::ranges::reverse(definitions);
  for (const std::string_view definition : definitions) {
    const std::string call = fmt::format("{}(", name_defined_by(definition));
    if (code.find(call) != code.npos || support.find(call) != support.npos)
      support.insert(0, fmt::format("{}{}", definition, kGap));
  }
  return support;
}

/// Whether the expression certainly gives no plain tensor, which as a layer would be a buffer.
bool is_never_buffer(const ast::Expr& expr) {
  const auto* call = std::get_if<ast::Call>(&expr.node);
  if (call == nullptr) return std::holds_alternative<ast::Literal>(expr.node);
  const auto* name = std::get_if<ast::Name>(&call->callee->node);
  const auto* attribute = std::get_if<ast::Attribute>(&call->callee->node);
  const std::string callee = name != nullptr        ? name->id.text()
                             : attribute != nullptr ? attribute->name.text()
                                                    : "";
  return std::isupper(static_cast<unsigned char>(callee[0])) != 0 && !callee.ends_with("Tensor");
}

class ScriptWriter {
 public:
  explicit ScriptWriter(const Config& config) : config_(config), names_(names_in(config)) {}

  std::string script() {
    refuse_taken_names();
    write_setup();
    for (const std::string& name : definition_order(config_)) write_definition(name);
    for (const WeightsConfig& weights : config_.weights)
      line(0, fmt::format("load_model({}, {})", weights.object.text(), path_literal(weights.file)));
    write_data();
    write_loop();
    return with_heading(config_.file.filename(), imports() + "\n\n" + support_for(code_) + code_);
  }

 private:
  bool uses(const std::string& name) const {
    return !names_.bound.contains(name) && (names_.read.contains(name) || names_.attributes.contains(name));
  }

  void refuse_taken_names() const {
    std::vector<std::string> taken(std::begin(kScriptVariables), std::end(kScriptVariables));
    for (const std::string_view definition : support_definitions())
      taken.emplace_back(name_defined_by(definition));
    for (const std::string& name : taken) {
      if (names_.bound.contains(name))
        throw InputError(fmt::format("the script needs the name `{}` for itself", name),
                         "rename it in the config");
    }
  }

  std::string imports() const {
    std::map<std::string, std::vector<std::string>> classes;
    for (const std::string& name : names_.read) {
      for (const char* home : {"torch.nn", "torch.nn.parallel", "torch.optim", "torch.optim.lr_scheduler"}) {
        if (!uses(name) || std::isupper(static_cast<unsigned char>(name[0])) == 0 ||
            !library().at(home).attribute(name))
          continue;
        classes[home].push_back(name);
        break;
      }
    }
    std::string text = uses("math") ? "import math\n" : "";
    if (uses("OrderedDict")) text += "from collections import OrderedDict\n";
    text += "from collections.abc import Iterator\nfrom typing import Any\n\nimport torch\n";
    if (uses("F")) text += "import torch.nn.functional as F\n";
    if (!config_.weights.empty()) text += "from safetensors.torch import load_model\n";
    text += uses("optim") ? "from torch import nn, optim\n" : "from torch import nn\n";
    for (const auto& [home, members] : classes)
      text += fmt::format("from {} import {}\n", home, join(members));
    return text;
  }

  void line(int depth, std::string_view text) {
    code_.append(text.empty() ? 0 : 4 * depth, ' ').append(text) += '\n';
  }

  void blank_lines(std::size_t count) {
    code_.erase(code_.find_last_not_of('\n') + 1);
    code_.append(count + 1, '\n');
  }

  void write_lines(int depth, const Json& owner, const char* key) {
    for (const Json& text : owner.value(key, Json::array())) line(depth, text.get_ref<const std::string&>());
  }

  void write_setup() {
    line(0, "OPTIONS = parse_options()");
    line(0, "device = torch.device(OPTIONS.device)");
    line(0, "torch.set_num_threads(OPTIONS.threads)");
    line(0, "torch.autograd.set_detect_anomaly(OPTIONS.anomaly)");
    line(0, fmt::format("torch.manual_seed({})", config_.seed));
    line(0, "torch.set_default_device(None if device.type == \"cpu\" else device)");
    if (uses("cuda")) line(0, "keep_cuda_calls_on(device)");
    if (uses("DistributedDataParallel")) line(0, "start_process_group(device)");
    blank_lines(1);
  }

  std::string signature(std::string_view name, const std::vector<ast::Parameter>& inputs,
                        bool has_self) const {
    std::vector<std::string> parameters(has_self ? 1 : 0, "self");
    for (const ast::Parameter& input : inputs) {
      parameters.push_back(input.name.text() +
                           (input.fallback ? "=" + source_of(config_, *input.fallback) : ""));
    }
    return fmt::format("def {}({}):", name, join(parameters));
  }

  void write_function(int depth, const FunctionConfig& function, const Json& entry, const char* key) {
    line(depth, signature(function.name.text(), function.inputs, depth > 0));
    write_lines(depth + 1, entry, key);
    if (function.body.empty()) line(depth + 1, "pass");
  }

  void write_module(const ModuleConfig& module) {
    const Json& entry = config_.document->at("modules").at(module.name.text());
    line(0, fmt::format("class {}(nn.Module):", module.name.text()));
    line(1, signature("__init__", module.params, true));
    line(2, "super().__init__()");
    for (const auto& [name, value] : module.layers) {
      const std::string source = source_of(config_, *value);
      line(2, is_name(name.text()) && is_never_buffer(*value)
                  ? fmt::format("self.{} = {}", name.text(), source)
                  : fmt::format("set_layer(self, {}, {})", string_literal(name.text()), source));
    }
    write_lines(2, entry, "init");
    blank_lines(1);
    write_function(1, module.forward, entry, "forward");
    for (const FunctionConfig& method : module.methods) {
      blank_lines(1);
      write_function(1, method, entry.at("methods").at(method.name.text()), "body");
    }
  }

  void write_definition(Symbol name) {
    if (const auto object = std::ranges::find(config_.objects, name, &NamedExpr::name);
        object != config_.objects.end()) {
      return line(0, fmt::format("{} = {}", name.text(), source_of(config_, *object->value)));
    }
    blank_lines(2);
    if (const auto module = std::ranges::find(config_.modules, name, &ModuleConfig::name);
        module != config_.modules.end()) {
      write_module(*module);
    } else {
      write_function(0, *std::ranges::find(config_.functions, name, &FunctionConfig::name),
                     config_.document->at("functions").at(name.text()), "body");
    }
    blank_lines(2);
  }

  void write_data() {
    blank_lines(1);
    line(0, "SPLITS = {");
    for (const SplitConfig& split : config_.data) {
      line(1, string_literal(split.name) + ": [");
      for (const ColumnConfig& column : split.columns)
        line(2, fmt::format("{},  # {}", column_source(config_, split, column), column.name.text()));
      line(1, "],");
    }
    line(0, "}");
  }

  void write_phase(const PhaseConfig& phase, const Json& entry) {
    const SplitConfig& split = config_.data[phase.split];
    std::vector<std::string> columns, arguments{fmt::format("SPLITS[{}]", string_literal(split.name)),
                                                std::to_string(split.batch_size), "device"};
    for (const ColumnConfig& column : split.columns) columns.push_back(column.name.text());
    if (split.shuffle) arguments.emplace_back("shuffle=True");
    if (split.drop_last) arguments.emplace_back("drop_last=True");
    if (phase.steps) arguments.push_back(fmt::format("steps={}", *phase.steps));

    line(1, "# The phase " + string_literal(phase.name));
    if (!phase.grad) line(1, "with torch.no_grad():");
    const int depth = phase.grad ? 1 : 2;
    write_lines(depth, entry, "before");
    line(depth,
         fmt::format("for step, [{}] in enumerate(load_batches({})):", join(columns), join(arguments)));
    write_lines(depth + 1, entry, "step");
    if (phase.step.empty()) line(depth + 1, "pass");
    write_lines(depth, entry, "after");
    blank_lines(1);
  }

  void write_loop() {
    blank_lines(1);
    // A default device slows every op down, so it stays only for a loop that makes tensors of its own.
    const NameUse loop = names_in_loop(config_);
    if (std::ranges::none_of(kFactories,
                             [&](const char* factory) { return loop.attributes.contains(factory); })) {
      line(0, "torch.set_default_device(None)");
    }
    line(0, "STARTED = read_clock(device)");
    line(0, fmt::format("for epoch in range({}):", config_.epochs));
    const Json phases =
        config_.standard_loop ? standard_phases(config_.data) : config_.document->at("phases");
    for (std::size_t i = 0; i < phases.size(); ++i) write_phase(config_.phases[i], phases[i]);
    line(0, R"(print(f"training loop: {read_clock(device) - STARTED:.6f} s"))");
  }

  const Config& config_;
  NameUse names_;
  std::string code_;
};

}  // namespace

std::string pytorch_script(const Config& config) { return ScriptWriter(config).script(); }

}  // namespace culprit::cli
