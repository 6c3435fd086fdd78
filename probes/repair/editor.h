// Makes the changes of core/remedy.h in a config.
#pragma once

#include <deque>
#include <utility>

#include "probes/core/incident.h"
#include "probes/core/wording.h"
#include "probes/repair/edit.h"

namespace culprit::engine {
class Module;
class Run;
class Value;
struct ConfigSite;
}  // namespace culprit::engine

namespace culprit::probes::repair {

struct Proposal {
  std::string description;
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

/// A finding, tied to the config's code and to the run that stands at its fault.
class Editor {
 public:
  Editor(const Incident& incident, const Source& source, engine::Run& run);

  /// Adds a way to make the change, after those offered so far. One whose edit stays empty is dropped.
  Edit& offer(std::string description);
  /// The same, with `code` in the place of the {} in `summary`.
  Edit& offer(std::string summary, const std::string& code);
  std::deque<Proposal> take_proposals() { return std::exchange(proposals_, {}); }

  const Site& site(change::At at) const { return at == change::At::Cause ? cause : symptom; }
  /// A block of the phase in which the fault surfaced.
  const Snippet& block(std::string_view name) const { return source.phase_block(phase, name); }
  /// The statement of that phase's step that holds this, or null.
  const Stmt* line_of_step(const Stmt* statement) const;
  /// The op at a site with its operands. For a call of a layer, those are the call's arguments.
  Operation operation_at(const Site& site) const;
  /// Whether that is the op itself, and not the call of a layer that runs it.
  static bool is_written_out(const Operation& operation, const Site& site);
  /// Code in backquotes, on one line and cut short, for a description.
  std::string quote(Span span) const;

  /// These are null or empty if there is no such thing.
  const engine::Value* variable(const std::string& name) const;
  engine::Module* module(std::string_view path) const;
  Constructor constructor(std::string_view module_path) const;
  Constructor constructor(const engine::ConfigSite& created_at, std::vector<engine::Symbol> parameters) const;

  const Site &cause, &symptom;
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
/// `scaler.unscale_(optimizer)` for `scaler.step(optimizer)`. Empty for any other call.
std::string unscaling_for(const Source& source, const Operation& step);
/// The `with torch.no_grad():` or its like that holds the statement, or null.
const Stmt* without_grad(const Source& source, const Stmt& statement);

void apply(Editor& editor, const change::SetArgument& change);
void apply(Editor& editor, const change::SetArgumentOfAll& change);
void apply(Editor& editor, const change::WrapOperand& change);
void apply(Editor& editor, const change::Rewrite& change);
void apply(Editor& editor, const change::ReplaceOp& change);
void apply(Editor& editor, const change::RemoveOp& change);
void apply(Editor& editor, const change::InsertBeforeLoop& change);
void apply(Editor& editor, const change::InsertAfterStep& change);
void apply(Editor& editor, const change::MoveAfterBackward& change);
void apply(Editor& editor, const change::WriteWithoutGradients& change);
void apply(Editor& editor, const change::ConvertColumn& change);
void apply(Editor& editor, const change::ResizeLayer& change);
void apply(Editor& editor, const change::DropLastBatch& change);
void apply(Editor& editor, const change::InferSize& change);
void apply(Editor& editor, const change::WriteOutOfPlace& change);
void apply(Editor& editor, const change::SaveCopy& change);
void apply(Editor& editor, const change::ReorderStep& change);
void apply(Editor& editor, const change::DetachCarriedState& change);
void apply(Editor& editor, const change::DetachBetweenRounds& change);
void apply(Editor& editor, const change::DetachForFirstLoss& change);
void apply(Editor& editor, const change::RetainGraph& change);
void apply(Editor& editor, const change::KeepGraph& change);
void apply(Editor& editor, const change::EnableGradients& change);
void apply(Editor& editor, const change::Unfreeze& change);
void apply(Editor& editor, const change::CallTrain& change);
void apply(Editor& editor, const change::CallEval& change);
void apply(Editor& editor, const change::FreezeInsteadOfEval& change);
void apply(Editor& editor, const change::UseStableForm& change);
void apply(Editor& editor, const change::UseFiniteMask& change);
void apply(Editor& editor, const change::ZeroLossWithoutTargets& change);
void apply(Editor& editor, const change::ComputeInFloat32& change);
void apply(Editor& editor, const change::ReplaceFloat16& change);
void apply(Editor& editor, const change::DivideLearningRate& change);
void apply(Editor& editor, const change::ClipGradients& change);
void apply(Editor& editor, const change::SetOptimizerEpsilon& change);
void apply(Editor& editor, const change::AddToOptimizer& change);
void apply(Editor& editor, const change::CallStep& change);
void apply(Editor& editor, const change::MoveBeforeSymptom& change);
void apply(Editor& editor, const change::RemoveSeeding& change);
void apply(Editor& editor, const change::StepEachEpoch& change);
void apply(Editor& editor, const change::StepEachUpdate& change);
void apply(Editor& editor, const change::UnscaleFirst& change);
void apply(Editor& editor, const change::PermuteInstead& change);
void apply(Editor& editor, const change::RemoveCast& change);
void apply(Editor& editor, const change::DetachKept& change);
void apply(Editor& editor, const change::RegisterLayers& change);
void apply(Editor& editor, const change::RenameKeys& change);
inline void apply(Editor& /*editor*/, const change::InScript& /*change*/) {}

}  // namespace culprit::probes::repair
