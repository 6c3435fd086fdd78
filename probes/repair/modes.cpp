// Layers in the wrong one of train and eval mode.
#include <algorithm>

#include "engine/run/run.h"
#include "probes/hosts/engine/config_code.h"
#include "probes/repair/editor.h"

namespace culprit::probes::repair {
namespace {

/// The call of eval() or train() at the cause, if it is one.
Operation mode_switch(const Editor& editor) {
  const Operation call(editor.at_cause.expr);
  return Operation(call.is_method && call.is({"eval", "train"}) ? call.expr : nullptr);
}

/// Code for the model whose mode matters, which any line of a phase can use.
std::string model_of(const Editor& editor) {
  const Operation call = mode_switch(editor);
  if (call.expr != nullptr) {
    std::string receiver = editor.source.text(*call.input());
    if (editor.source.snippet_at("/objects/" + receiver.substr(0, receiver.find_first_of(".["))) != nullptr)
      return receiver;
  }
  return root_of(editor.symptom.module);
}

/// The first line from `from` on that runs a module with gradients, or the end.
const Stmt* first_forward(const Editor& editor, const Stmt* from, const Stmt* end) {
  return std::find_if(from, end, [&](const Stmt& line) {
    return std::ranges::any_of(
        find_all(line, [](const Expr& part) { return as<ast::Call>(&part); }), [&](const Expr* call) {
          const bool is_input_work = Operation(call).is_method &&
                                     editor.module(editor.source.text(*Operation(call).input())) == nullptr;
          return !is_input_work && !Operation(call).is({"eval", "train", "zero_grad", "no_grad"}) &&
                 without_grad(editor.source, *editor.source.statements_around(*call).back()) == nullptr;
        });
  });
}

bool calls_train(const Snippet& snippet) {
  return std::ranges::any_of(snippet.block,
                             [](const Stmt& line) { return !calls_of(line, {"train"}).empty(); });
}

}  // namespace

void apply(Editor& editor, const change::FreezeInsteadOfEval& /*change*/) {
  const Operation call = mode_switch(editor);
  if (call.expr == nullptr) return;
  editor
      .offer(fmt::format("freeze {} with requires_grad_(False) in place of eval(); its weights then stop "
                         "learning, and its dropout is on",
                         editor.quote(*call.input())))
      .replace_method(call, ".requires_grad_(False)");
}

void apply(Editor& editor, const change::CallTrain& /*change*/) {
  const std::string call = model_of(editor) + ".train()";
  const Snippet& step = editor.block("step");
  const Stmt* cause = editor.line_of_step(editor.at_cause.statement);
  const bool this_step =
      editor.cause.epoch == editor.symptom.epoch && editor.cause.step == editor.symptom.step;
  const Stmt* end = step.block.data() + step.block.size();

  if (cause != nullptr && this_step && first_forward(editor, cause + 1, end) == cause + 1 &&
      cause == editor.at_cause.statement) {
    editor
        .offer(
            fmt::format("call {} in place of {}, which comes before the forward", call, editor.quote(*cause)))
        .replace(*cause, call);
  } else if (cause != nullptr) {
    const Stmt* forward = first_forward(editor, this_step ? cause + 1 : step.block.data(), end);
    if (forward == end) return;
    editor.offer(fmt::format("call {} before {}", call, editor.quote(*forward)))
        .insert_before(*forward, call);
  } else {
    Edit& edit = editor.offer(fmt::format("call {} at the start of phase {}", call, editor.symptom.phase));
    const Stmt* setter = editor.at_cause.statement;
    const bool in_before = setter != nullptr && Span(*setter).snippet == editor.block("before").index;
    if (in_before && setter == &editor.block("before").block.back()) {
      edit.replace(*setter, call);
    } else {
      edit.add_line(editor.block("before"), call);
    }
  }
}

void apply(Editor& editor, const change::CallEval& /*change*/) {
  const std::string model = root_of(editor.symptom.module);
  const auto& phases = editor.source.config().phases;
  if (model.empty() || trains(editor.source.config(), phases[editor.phase])) return;
  Edit& edit =
      editor.offer(fmt::format("call {0}.eval() before evaluating, and {0}.train() before training", model));
  edit.add_line(editor.block("before"), model + ".eval()");
  for (std::size_t i = 0; i < phases.size(); ++i) {
    const Snippet& before = editor.source.phase_block(i, "before");
    if (trains(editor.source.config(), phases[i]) && !calls_train(before) &&
        !calls_train(editor.source.phase_block(i, "step"))) {
      edit.add_first_line(before, model + ".train()");
    }
  }
}

}  // namespace culprit::probes::repair
