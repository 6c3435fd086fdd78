#include "engine/config/standard_loop.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <numeric>

#include "base/input_error.h"
#include "engine/syntax/parser.h"

namespace culprit::engine {
namespace {

/// A line, and the object to which reports attribute it.
struct Line {
  const char* code;
  const char* object;
};
constexpr Line kForward{"output = model(x)", "model"};
constexpr Line kLoss{"loss = criterion(output, y)", "criterion"};
constexpr Line kTrainBefore[] = {{"model.train()", "model"}};
constexpr Line kTrainStep[] = {{"optimizer.zero_grad()", "optimizer"},
                               kForward,
                               kLoss,
                               {"loss.backward()", "criterion"},
                               {"optimizer.step()", "optimizer"}};
constexpr Line kEvalBefore[] = {{"model.eval()", "model"}};
constexpr Line kEvalStep[] = {kForward, kLoss};

struct Phase {
  std::size_t split;
  bool grad;
  std::span<const Line> before, step;
};

std::vector<Phase> plan(const std::vector<SplitConfig>& data) {
  std::vector<std::size_t> order(data.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](std::size_t i) { return std::pair(data[i].name != "train", data[i].name); });
  std::vector<Phase> phases;
  phases.reserve(order.size());
  for (const std::size_t split : order) {
    phases.push_back(data[split].name == "train" ? Phase{split, true, kTrainBefore, kTrainStep}
                                                 : Phase{split, false, kEvalBefore, kEvalStep});
  }
  return phases;
}

template <class Named>
void require_name(const std::vector<Named>& entries, const char* name, std::string_view what,
                  const Location& where) {
  if (std::ranges::count(entries, Symbol(name), &Named::name) != 0) return;
  throw InputError(fmt::format("the standard loop needs {} named `{}`", what, name),
                   "add or rename one, or write your own loop under \"phases\"", where);
}

ast::Block parse_lines(std::span<const Line> lines, const Config& config) {
  std::vector<CodeLine> code;
  for (const Line& line : lines) {
    require_name(config.objects, line.object, "an object", locate(config, "/objects"));
    code.push_back({line.code, fmt::format("/objects/{}", line.object)});
  }
  return parse_block(code, {});
}

Json code_of(std::span<const Line> lines) {
  Json block = Json::array();
  for (const Line& line : lines) block.push_back(line.code);
  return block;
}

}  // namespace

std::vector<PhaseConfig> standard_loop(const Config& config) {
  std::vector<PhaseConfig> phases;
  for (const Phase& phase : plan(config.data)) {
    const SplitConfig& split = config.data[phase.split];
    for (const char* column : {"x", "y"}) require_name(split.columns, column, "a column", split.where);
    phases.push_back({.name = split.name,
                      .where = split.where,
                      .split = phase.split,
                      .grad = phase.grad,
                      .before = parse_lines(phase.before, config),
                      .step = parse_lines(phase.step, config)});
  }
  return phases;
}

Json standard_phases(const std::vector<SplitConfig>& data) {
  Json phases = Json::array();
  for (const Phase& phase : plan(data)) {
    Json& written = phases.emplace_back();
    written["name"] = data[phase.split].name;
    written["data"] = data[phase.split].name;
    if (!phase.grad) written["grad"] = false;
    written["before"] = code_of(phase.before);
    written["step"] = code_of(phase.step);
  }
  return phases;
}

}  // namespace culprit::engine
