// Dropout or batch norm runs in eval mode in a part of the model that is being trained.
#include <unordered_map>
#include <unordered_set>

#include "probes/core/rule.h"

namespace culprit::probes::train_in_eval_mode {
namespace {

enum class Origin : std::uint8_t { Evaluation, Loader, SetUp };
constexpr Names names_of(Origin /*origin*/) { return {"evaluation", "loader", "set-up"}; }

struct Evidence {
  std::optional<Origin> left_by;
  std::string model;
  std::vector<std::string> dropouts, norms;

  void fields(auto&& field) {
    field("left_by", left_by,
          "The `eval()` came between two steps, inside a library that loaded the model, or before the "
          "training. It is left out if no call was seen, as for a copy of a model in eval mode");
    field("model", model, "The module that is in eval mode as a whole");
    field("dropouts", dropouts, "The modules in it that drop no values");
    field("norms", norms, "Those that keep their old statistics");
  }
  Severity severity() const { return Severity::Warning; }
  bool yields_to(const Rival& other) const { return other.rule == "eval-rnn-backward"; }
};

/// A model that a loop switches to and fro is in eval mode for one update at a time.
constexpr int kUpdatesInEvalMode = 2;
/// After that many backward passes that it had no part in, a model is taken for a teacher.
constexpr int kMostMisses = 64;

class Listener : public Detector {
 public:
  using Detector::Detector;
  // An RNN in eval mode is an error, which eval-rnn-backward finds.
  static constexpr Traits kOps = kDropsOut | kKeepsStatistics;

  void on(const ParametersAssigned& event) {
    if (!begins_training(event)) return;
    settled_.clear();
    forwards_.clear();
    first_update_.reset();
  }

  void on(const OpCall& call) {
    const CallSite& site = call.site;
    if (call.mode.training || !call.mode.differs_in_training || !call.gradients_enabled) return;
    if (site.pass != Pass::Forward || site.module == nullptr || site.has(kEvaluating) ||
        call.operands.empty())
      return;
    // Nothing before the layer learns. That is a frozen part, unless an evaluation has interrupted the
    // training.
    const bool has_graph = std::ranges::any_of(call.operands, &TensorInfo::needs_gradient);
    if ((!has_graph && !first_update_) || settled_.contains(site.module)) return;
    Forward& forward = forwards_.try_emplace(site.model, Forward{site}).first->second;
    forward.input = call.operands[0].write();
    if (std::ranges::count(forward.layers, site.module, [](const Layer& each) { return each.site.module; }) ==
        0)
      forward.layers.push_back({site, call.op->has(kDropsOut), has_graph});
  }

  void on(const Backward& backward) {
    for (auto& entry : forwards_) {
      Forward& forward = entry.second;
      if (forward.input == kNoWrite) continue;
      forward.has_gradients |= history.descends_from(backward.roots, forward.input);
      forward.input = kNoWrite;
      if (!forward.has_gradients && ++misses_[entry.first] >= kMostMisses) settle(forward);
    }
    std::erase_if(forwards_,
                  [](const auto& entry) { return !entry.second.has_gradients && entry.second.updates == 0; });
  }

  void on(const OptimizerStep& step) {
    if (step.skipped) return;
    for (auto& [model, forward] : forwards_) {
      if (!std::exchange(forward.has_gradients, false) || ++forward.updates < kUpdatesInEvalMode) continue;
      judge(forward, step);
      settle(forward);
    }
    std::erase_if(forwards_, [](const auto& entry) { return entry.second.updates == kUpdatesInEvalMode; });
    if (!first_update_) first_update_ = step.site;
  }

 private:
  struct Layer {
    CallSite site;
    bool drops, has_graph;
  };
  /// The layers of one model that have run in eval mode, in consecutive steps.
  struct Forward {
    CallSite first;
    std::vector<Layer> layers;
    WriteId input = kNoWrite;  ///< Of the latest.
    bool has_gradients = false;
    int updates = 0;
  };

  static bool is_later(const CallSite& one, const CallSite& other) {
    return std::tie(one.tick, one.step) > std::tie(other.tick, other.step);
  }

  void settle(const Forward& forward) {
    for (const Layer& layer : forward.layers) settled_.insert(layer.site.module);
  }

  bool follows_an_update(const CallSite& site) const {
    return first_update_ && is_later(site, *first_update_);
  }

  Handle parent_of(Handle module) { return host.module(module).value_or(ModuleState()).parent; }

  bool is_inside(Handle part, Handle model) {
    const Handle parent = parent_of(part);
    return parent != nullptr && (parent == model || is_inside(parent, model));
  }

  /// A part that is singled out after train() is in eval mode on purpose, unless a loader or an evaluation
  /// left it so.
  bool is_meant(const Forward& forward, const std::optional<EvalCall>& call) {
    if (!call) {
      const std::optional<ModuleState> model = host.module(forward.first.model);
      return !model || model->training;
    }
    if (is_later(call->site, forward.first)) return true;
    if (!is_inside(call->module, forward.first.model)) return false;
    const auto is_layer = [&](const Layer& layer) { return layer.site.module == call->module; };
    if (std::ranges::any_of(forward.layers, is_layer)) return true;
    return call->follows_train && call->site.library == nullptr &&
           !has_evaluated_since(call->site, forward.first);
  }

  bool has_evaluated_since(const CallSite& call, const CallSite& forward) const {
    const Write* last = history.last_before(history.now(), [&](const Write& write) {
      return write.has(kLayer) && !write.gradients_enabled && write.site.model != nullptr &&
             write.site.tick <= forward.tick;
    });
    // Code that switches a part off after each train() has been seen to do so before the first update.
    return last != nullptr && follows_an_update(call) && !is_later(call, last->site);
  }

  /// Dropout has no weights of its own, so those around it count. It does nothing for scales and biases,
  /// which are all that adaptation at test time trains.
  bool is_trained(const Layer& layer, const std::unordered_set<Handle>& stepped) {
    std::vector<Handle> parameters = host.parameters_of(layer.site.module);
    for (Handle outer = parent_of(layer.site.module); layer.drops && parameters.empty() && outer != nullptr;
         outer = parent_of(outer))
      parameters = host.parameters_of(outer);
    return std::ranges::any_of(parameters, [&](Handle parameter) {
      const std::optional<ParameterState> state =
          stepped.contains(parameter) ? host.parameter(parameter) : std::nullopt;
      const Write* value = state && layer.drops ? history.at(state->value) : nullptr;
      return state && state->needs_gradient && (value == nullptr || value->rank > 1);
    });
  }

  void judge(const Forward& forward, const OptimizerStep& step) {
    const std::unordered_set stepped(step.parameters.begin(), step.parameters.end());
    Evidence evidence;
    const Layer* first = nullptr;
    std::optional<EvalCall> cause;
    for (const Layer& layer : forward.layers) {
      const std::optional<ModuleState> state = host.module(layer.site.module);
      if (!state || state->training || !is_trained(layer, stepped)) continue;
      const std::optional<EvalCall> call = host.eval_call(layer.site.module);
      if (!layer.has_graph && !(call && follows_an_update(call->site))) continue;
      if (is_meant(forward, call)) continue;
      if (first == nullptr) std::tie(first, cause) = std::pair(&layer, call);
      (layer.drops ? evidence.dropouts : evidence.norms).push_back(state->path);
    }
    if (first == nullptr) return;

    Path path{CallSite{.line = first->site.entry}.at_time_of(first->site), first->site};
    if (cause) {
      path.cause = cause->site;
      path.cause.op = &op_named("eval");
      evidence.left_by = follows_an_update(cause->site)   ? Origin::Evaluation
                         : cause->site.library != nullptr ? Origin::Loader
                                                          : Origin::SetUp;
    }
    if (!first_time(path.cause)) return;
    path.chain.push_back({step.site, "its weights are updated here"});
    if (evidence.left_by == Origin::Loader || !host.last_driver().empty()) path.topic = Topic::EvalMode;
    evidence.model = host.module(cause ? cause->module : first->site.model).value_or(ModuleState()).path;
    report(path, evidence);
  }

  std::map<Handle, Forward> forwards_;      ///< By model.
  std::unordered_map<Handle, int> misses_;  ///< By model.
  std::unordered_set<Handle> settled_;      ///< Layers.
  std::optional<CallSite> first_update_;    ///< Of the latest optimizer.
};

Wording explain(const Fault<Evidence>& fault) {
  const Evidence& evidence = fault.evidence;
  const std::string model = first_of({evidence.model, "the model"});
  Wording wording{.message = model + " is trained in eval mode",
                  .cause_label = "eval mode is set here, and nothing switches back",
                  .symptom_label = "this runs in eval mode in a training step"};
  wording.note(phrase("no values are dropped in {}", listing(evidence.dropouts)));
  wording.note(phrase("the statistics of {} stay as they are, while the weights before them change",
                      listing(evidence.norms)));
  if (!evidence.left_by) {
    wording.cause_label = "the model is in eval mode here";
    wording.note("no call of eval() was seen; a copy or a pickle of a model keeps its mode");
  } else if (evidence.left_by == Origin::Loader) {
    wording.cause_label = "this leaves the model in eval mode";
  }
  wording.advise(evidence.left_by == Origin::Evaluation
                     ? "call train() on " + model + " after each evaluation, or at the start of every epoch"
                     : "call train() on " + model + " before the training",
                 {change::CallTrain{}});
  if (evidence.left_by != Origin::Evaluation)
    wording.advise("to keep some layers in eval mode on purpose, call eval() on just those, after train()");
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("train-in-eval-mode");

}  // namespace culprit::probes::train_in_eval_mode
