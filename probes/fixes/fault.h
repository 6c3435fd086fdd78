// What a rule for fixes is given, and the rules.
#pragma once

#include <deque>

#include "probes/fixes/edit.h"
#include "probes/rules/wording.h"

namespace culprit::engine {
class Module;
class Run;
class Value;
struct Site;
}  // namespace culprit::engine

namespace culprit::probes::fixes {

struct Proposal {
  std::string description;
  std::string_view repeats;  ///< Advice that holds these words says no more than the patch does.
  Edit edit;
};

/// The call that made a layer or an optimizer.
struct Constructor {
  Operation call{nullptr};
  std::vector<engine::Symbol> parameters;

  explicit operator bool() const { return call.call != nullptr; }
  std::optional<std::size_t> place_of(std::string_view parameter) const;
  const Expr* argument(std::string_view name) const { return call.argument(name, place_of(name)); }
  void set(Edit& edit, std::string_view name, const std::string& value) const {
    edit.set_argument(call, name, value, place_of(name));
  }
};

/// A finding, tied to the config's code and to the run that gave it.
class Fault : public rules::Facts {
 public:
  Fault(const rules::Facts& facts, std::span<const Site> chain, const Source& source, engine::Run& run);

  /// Adds a fix after those offered so far. One whose edit stays empty is dropped.
  Edit& offer(std::string description, std::string_view repeats = {});
  const std::deque<Proposal>& proposals() const { return proposals_; }

  /// A block of the phase in which the fault surfaced.
  const Snippet& block(std::string_view name) const { return source.phase_block(phase, name); }
  /// The statement of that phase's step that holds this, or null.
  const Stmt* line_of_step(const Stmt* statement) const;
  /// The op at a site with its operands. For a call of a layer, those are the call's arguments.
  Operation operation_at(const Site& site) const;
  /// Code in backquotes, on one line and cut short, for a description.
  std::string quote(Span span) const;

  /// These are null or empty if there is no such thing.
  const engine::Value* variable(const std::string& name) const;
  engine::Module* module(std::string_view path) const;
  Constructor constructor(std::string_view module_path) const;
  Constructor constructor(const engine::Site& created_at, std::vector<engine::Symbol> parameters) const;

  std::span<const Site> chain;
  const Source& source;
  engine::Run& run;
  Place at_cause, at_symptom;
  std::size_t phase = 0;

 private:
  std::deque<Proposal> proposals_;
};

/// "model" for "model.1.weight".
std::string root_of(std::string_view path);
/// Code that names a module or a tensor: `model[1].state` for "model.1.state".
std::string code_for(std::string_view path);
/// Whether the statement is inside `with torch.no_grad():` or its like, and that statement if so.
const Stmt* without_grad(const Source& source, const Stmt& statement);

// One for each rule.
void fix_device_assert(Fault& fault);
void fix_inplace_conflict(Fault& fault);
void fix_eval_rnn_backward(Fault& fault);
void fix_non_finite(Fault& fault);
void fix_graph_reuse(Fault& fault);
void fix_no_grad_path(Fault& fault);
void fix_leaf_inplace(Fault& fault);
void fix_invalid_op(Fault& fault);
void fix_missing_zero_grad(Fault& fault);
void fix_eval_in_train_mode(Fault& fault);
void fix_broadcast_loss(Fault& fault);
void fix_double_softmax(Fault& fault);
void fix_untrained_parameter(Fault& fault);

// Fixes that several rules offer, or that have a file of their own.
void cut_carried_graphs(Fault& fault);
/// The same for a loop within one step, which holds `statement` and runs a backward pass in each round.
void cut_graphs_in_loop(Fault& fault, const Stmt* statement);
void resize_layer(Fault& fault, std::string_view condition = {});
void match_loss_shapes(Fault& fault);
void slow_the_growth(Fault& fault);
void raise_optimizer_eps(Fault& fault);
void use_stable_form(Fault& fault);

}  // namespace culprit::probes::fixes
