#include "rnn_mode.h"

#include <ATen/Context.h>

#include <unordered_map>

#include "incident.h"

namespace culprit::adapter::rnn_mode {
namespace {

struct Modes {
  std::optional<Site> last_eval;
  std::optional<Site> eval_at_forward;
  bool on_cpu = true;
};

auto& modes = *new std::unordered_map<const void*, Modes>;

const char* intent_of(const py::object& rnn, const py::object& outermost) {
  if (rnn.is_none()) return "forgotten";
  if (rnn.attr("training").cast<bool>()) return "late-train";
  if (!outermost.is_none() && outermost.attr("training").cast<bool>()) return "freeze";
  const auto is_trained = [](py::handle weight) { return weight.attr("requires_grad").cast<bool>(); };
  const py::list weights = rnn.attr("parameters")();
  const bool has_optimizer = program.attr("has_optimizer")().cast<bool>();
  return has_optimizer && std::any_of(weights.begin(), weights.end(), is_trained) ? "forgotten" : "intended";
}

}  // namespace

void note_eval(const void* module, const Site& site) { modes[module].last_eval = site; }

bool note_forward(const Call& call, c10::ArrayRef<const c10::IValue> arguments) {
  if (!call.op->is_rnn || call.operands.empty() || !c10::GradMode::is_enabled()) return false;
  if (arguments[call.op->training].toBool() || !at::globalContext().userEnabledCuDNN()) return false;
  Modes& mode = modes[call.site.module];
  mode.eval_at_forward = mode.last_eval;
  mode.on_cpu = !call.operands[0].tensor.is_cuda();
  return true;
}

void report(const Forward& forward) {
  constexpr const char* kRule = "eval-rnn-backward";
  const Modes& mode = modes[forward.site.module];
  const Site cause = mode.eval_at_forward.value_or(forward.site);
  if (!is_news(key_of(kRule, cause))) return;

  Incident incident(kRule, cause, forward.site);
  const auto module = [&](const void* id) {
    return incident.names().attr("find")(reinterpret_cast<std::uintptr_t>(id));
  };
  const std::string intent = intent_of(module(forward.site.module), module(forward.site.outermost));
  incident.set("intent", intent).set("eval_intended", intent == "intended" || intent == "freeze");
  incident.set("predicted", mode.on_cpu);
  incident.passes(graph::backward_site, "backward() reaches the RNN from here");
  incident.write(key_of(kRule, cause));
}

}  // namespace culprit::adapter::rnn_mode
