// Layers in the wrong one of train and eval mode.
#include <algorithm>

#include "engine/run/run.h"
#include "probes/fixes/fault.h"
#include "probes/run/phases.h"

namespace culprit::probes::fixes {
namespace {

/// The call of eval() or train() at the cause, if it is one.
Operation mode_switch(const Fault& fault) {
  const Operation call(fault.at_cause.expr);
  return Operation(call.is_method && call.is({"eval", "train"}) ? call.expr : nullptr);
}

/// Code for the model whose mode matters, which any line of a phase can use.
std::string model_of(const Fault& fault) {
  const Operation call = mode_switch(fault);
  if (call.expr != nullptr) {
    std::string receiver = fault.source.text(*call.input());
    if (fault.source.snippet_at("/objects/" + receiver.substr(0, receiver.find_first_of(".["))) != nullptr)
      return receiver;
  }
  return root_of(fault.symptom.module);
}

void go_without_cudnn(Fault& fault) {
  fault
      .offer(
          "keep eval mode and set torch.backends.cudnn.enabled = False, which is slower but computes the "
          "same",
          "cudnn.enabled")
      .add_line(fault.block("before"), "torch.backends.cudnn.enabled = False");
}

void freeze_instead(Fault& fault) {
  const Operation call = mode_switch(fault);
  if (call.expr == nullptr) return;
  const Span whole(*call.expr);
  fault
      .offer(fmt::format("freeze {} with requires_grad_(False) in place of eval(); its weights then stop "
                         "learning, and its dropout is on",
                         fault.quote(*call.input())),
             "to freeze")
      .replace({whole.snippet, fault.source.grouped(*call.input()).end, whole.end}, ".requires_grad_(False)");
}

/// The first line from `from` on that runs a module with gradients, or the end.
const Stmt* first_forward(const Fault& fault, const Stmt* from, const Stmt* end) {
  return std::find_if(from, end, [&](const Stmt& line) {
    return std::ranges::any_of(
        find_all(line, [](const Expr& part) { return as<ast::Call>(&part); }), [&](const Expr* call) {
          const bool is_input_work = Operation(call).is_method &&
                                     fault.module(fault.source.text(*Operation(call).input())) == nullptr;
          return !is_input_work && !Operation(call).is({"eval", "train", "zero_grad", "no_grad"}) &&
                 without_grad(fault.source, *fault.source.statements_around(*call).back()) == nullptr;
        });
  });
}

void switch_to_training(Fault& fault) {
  const std::string call = model_of(fault) + ".train()";
  const std::string_view repeats = "train()";
  const Snippet& step = fault.block("step");
  const Stmt* cause = fault.line_of_step(fault.at_cause.statement);
  const bool this_step = fault.cause.epoch == fault.symptom.epoch && fault.cause.step == fault.symptom.step;
  const Stmt* end = step.block.data() + step.block.size();

  if (cause != nullptr && this_step && first_forward(fault, cause + 1, end) == cause + 1 &&
      cause == fault.at_cause.statement) {
    fault
        .offer(
            fmt::format("call {} in place of {}, which comes before the forward", call, fault.quote(*cause)),
            repeats)
        .replace(*cause, call);
  } else if (cause != nullptr) {
    const Stmt* forward = first_forward(fault, this_step ? cause + 1 : step.block.data(), end);
    if (forward == end) return;
    fault.offer(fmt::format("call {} before {}", call, fault.quote(*forward)), repeats)
        .insert_before(*forward, call);
  } else {
    Edit& edit =
        fault.offer(fmt::format("call {} at the start of phase {}", call, fault.symptom.phase), repeats);
    const Stmt* setter = fault.at_cause.statement;
    const bool in_before = setter != nullptr && Span(*setter).snippet == fault.block("before").index;
    in_before&& setter == &fault.block("before").block.back() ? edit.replace(*setter, call)
                                                              : edit.add_line(fault.block("before"), call);
  }
}

bool calls_train(const Snippet& snippet) {
  return std::ranges::any_of(snippet.block,
                             [](const Stmt& line) { return !calls_of(line, {"train"}).empty(); });
}

}  // namespace

void fix_eval_rnn_backward(Fault& fault) {
  const Fact intent = fault.evidence["intent"];
  if (intent.is("freeze")) freeze_instead(fault);
  if (intent.is("freeze") || intent.is("intended")) return go_without_cudnn(fault);
  switch_to_training(fault);
  if (!intent.known()) go_without_cudnn(fault);
}

void fix_eval_in_train_mode(Fault& fault) {
  const std::string model = root_of(fault.symptom.module);
  if (model.empty()) return;
  const auto& phases = fault.source.config().phases;
  Edit& edit =
      fault.offer(fmt::format("call {0}.eval() before evaluating, and {0}.train() before training", model),
                  "call eval()");
  edit.add_line(fault.block("before"), model + ".eval()");
  for (std::size_t i = 0; i < phases.size(); ++i) {
    const Snippet& before = fault.source.phase_block(i, "before");
    if (trains(fault.source.config(), phases[i]) && !calls_train(before) &&
        !calls_train(fault.source.phase_block(i, "step"))) {
      before.block.empty() ? edit.add_line(before, model + ".train()")
                           : edit.insert_before(before.block.front(), model + ".train()");
    }
  }
}

}  // namespace culprit::probes::fixes
