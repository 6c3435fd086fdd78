// Dropout or batch norm runs in train mode without gradients, and the result is used for something other
// than training. A teacher's targets, a GAN's fakes and a checkpointed block all end in a backward().
#include "probes/core/rule.h"

namespace culprit::probes::eval_in_train_mode {
namespace {

enum class LayerType : std::uint8_t { Dropout, BatchNorm };
constexpr Names names_of(LayerType /*type*/) { return {"dropout", "batch norm"}; }

struct Evidence {
  std::optional<LayerType> layer_type;
  bool ignores_mode = false;

  void fields(auto&& field) {
    field("layer_type", layer_type, "The first layer that train mode changes");
    field("ignores_mode", ignores_mode, "Its module is in eval mode, and it was not told");
  }
  Severity severity() const { return Severity::Warning; }
};

/// The batch, or the tensor from an earlier step, that a layer's operand was computed from, and which part of
/// it.
struct Input {
  WriteId write = kNoWrite;
  std::int64_t part = 0;  ///< Equal for equal slices, and for rows that one index picks.

  bool operator==(const Input&) const = default;
};

/// A forward without gradients, by its first op that train mode changes.
struct Suspect {
  CallSite site;
  WriteId since = kNoWrite;
  Input input;
  int repeats = 0;  ///< Of the forward on that very input.
  bool input_is_trained_on = false;

  bool made(const Write& write) const {
    return write.op == site.op && write.site.module == site.module && write.site.entry == site.entry &&
           !write.gradients_enabled;
  }
};

/// Nobody runs a model on one input that often, but for the spread of its results.
constexpr int kFewestRepeats = 4;

/// The most that became of its result, outside the model.
enum class Use : std::uint8_t { None, Read, Prediction, Action, Score };

Use use_of(const History& history, const Suspect& suspect) {
  std::set<WriteId> derived;
  Use use = Use::None;
  history.first_since(suspect.since, [&](const Write& write) {
    const std::vector<WriteId> sources = history.sources_of(write);
    if (!suspect.made(write) &&
        std::ranges::none_of(sources, [&](WriteId id) { return derived.contains(id); }))
      return false;
    if (write.has(kInspects) && write.change != Change::Read) return false;  // A sanity check.
    if (write.has(kExports) && write.change != Change::Read) return false;   // As for a picture.
    derived.insert(write.id);
    if (write.site.model == suspect.site.model && write.site.model != nullptr) return false;
    if (write.has(kRandom) && write.site.has(kDistribution)) {
      use = Use::Action;
      return true;
    }
    const bool decides = !write.is_floating && !write.has(kCopies);
    const bool meets_targets = std::ranges::any_of(sources, [&](WriteId id) {
      return !derived.contains(id) &&
             (history.at(id) == nullptr || history.at(id)->elements >= write.elements);
    });
    if (write.has(kLoss) || (meets_targets && (decides || write.has(kAdds)))) use = Use::Score;
    use = std::max(use, decides || write.has(kSoftmax | kSigmoid) ? Use::Prediction : Use::Read);
    return use == Use::Score;
  });
  return use;
}

Input input_behind(const History& history, const TensorInfo& operand, std::int64_t tick) {
  Input input{operand.write(), operand.offset_digest() + operand.elements()};
  while (const Write* write = history.at(input.write)) {
    if (write->change == Change::Loaded || write->site.tick < tick) break;
    std::vector<WriteId> sources = history.sources_of(*write);
    std::erase_if(sources,
                  [&](WriteId each) { return history.at(each) && history.at(each)->needs_gradient; });
    if (sources.empty()) break;
    const bool picks_rows = write->has(kSelects) && write->rows != write->input_rows;
    input = {sources[0], input.part + (picks_rows ? sources.back() : write->offsets)};
  }
  return input;
}

class Listener : public Detector {
 public:
  using Detector::Detector;
  static constexpr Traits kOps = kHasMode;

  void on(const OpCall& call) {
    const CallSite& site = call.site;
    if (call.gradients_enabled || !(call.mode.drops_values || call.mode.updates_statistics)) return;
    if (site.pass != Pass::Forward || site.has(kCompiled) || site.has(kConstructing)) return;
    if (site.model == nullptr) return;  // Outside any module, dropout is noise on the data.
    const Caller caller{site.entry != nullptr ? site.entry : site.line, site.model};
    if (settled_.contains(caller) || (!incidents_.contains(caller.first) && !prepare(caller, call))) return;

    // The latest call of the first such layer, since the history forgets the early ones of a long evaluation.
    Suspect& known = suspects_.try_emplace(caller, Suspect{site}).first->second;
    if (known.site.module != site.module || known.site.line != site.line || call.operands.empty()) return;
    const Input input = input_behind(history, call.operands[0], site.tick);
    const bool repeats = is_repeat(known, call, input);
    if (site.has(kEvaluating) && known.since != kNoWrite && !repeats) return confirm(caller);
    known = {site, history.now(), input, repeats ? known.repeats + 1 : 0};
    if (known.repeats < kFewestRepeats) return;
    settled_.insert(caller);
    suspects_.erase(caller);
  }

  void on(const Backward& backward) {
    confirm_evaluations();
    for (const TensorInfo& root : backward.roots) {
      std::erase_if(suspects_,
                    [&](const auto& entry) { return may_train_on(root.write(), entry.first, entry.second); });
      for (auto& [caller, suspect] : suspects_)
        suspect.input_is_trained_on |= history.descends_from(root.write(), suspect.input.write);
    }
  }

  void on(const WeightsUpdated& /*event*/) { judge_suspects(false); }
  void on(const StepAbandoned& /*event*/) { drop_suspects(); }
  void on(const End& end) { end.died ? drop_suspects() : judge_suspects(true); }

 private:
  using Caller = std::pair<Handle, Handle>;  ///< A line, and the model that it calls.

  /// Makes the incident at once, since a script's modules may be gone when the verdict is due. False for
  /// Monte Carlo dropout, where a layer of a model in eval mode has been switched back on.
  bool prepare(const Caller& caller, const OpCall& call) {
    const CallSite& site = call.site;
    const std::optional<ModuleState> layer = host.module(site.module), model = host.module(site.model);
    const bool is_part = layer && model && layer->path.starts_with(model->path);
    if (is_part && layer->training && !model->training) {
      settled_.insert(caller);
      return false;
    }
    const Evidence evidence{call.mode.drops_values ? LayerType::Dropout : LayerType::BatchNorm,
                            is_part ? !layer->training : model && !model->training};
    const CallSite cause = evidence.ignores_mode ? site : CallSite{.line = caller.first}.at_time_of(site);
    incidents_[caller.first] = incident({cause, site}, write_evidence(evidence));
    return true;
  }

  /// As in Monte Carlo dropout. A generation also begins with one input, but reads its own results.
  bool is_repeat(const Suspect& last, const OpCall& call, const Input& input) const {
    const auto is_last = [&](const Write& write) { return last.made(write); };
    return call.mode.drops_values && input == last.input &&
           history.find_ancestor(call.operands[0].write(), is_last, last.since) == nullptr;
  }

  bool may_train_on(WriteId loss, const Caller& caller, const Suspect& suspect) {
    // Where the trail breaks, as at a compiled region, the loss may well come from it.
    const auto may_be_it = [&](const Write& write) {
      return suspect.made(write) || write.has(kAllocates) ||
             (write.change == Change::Found && write.is_floating &&
              !(write.site.op && write.site.op->has(kLayer)));
    };
    const Write* found = history.find_ancestor(loss, may_be_it, suspect.since);
    if (found != nullptr && suspect.made(*found)) settled_.insert(caller);
    return found != nullptr;
  }

  /// Those that the host knows to be part of no training step, and that were not repeated.
  void confirm_evaluations() {
    std::erase_if(suspects_, [&](const auto& entry) {
      if (entry.second.site.has(kEvaluating)) confirm(entry.first);
      return entry.second.site.has(kEvaluating);
    });
  }

  void drop_suspects() {
    confirm_evaluations();
    suspects_.clear();
  }

  void judge_suspects(bool is_end) {
    confirm_evaluations();
    std::map<Caller, WriteId> earlier = std::exchange(waiting_, {});
    for (const auto& [caller, suspect] : std::exchange(suspects_, {})) {
      const Use use = history.reaches(suspect.since) ? use_of(history, suspect) : Use::None;
      if (use == Use::None) continue;  // It only found a shape, or renewed the statistics.
      const Write* input = history.at(suspect.input.write);
      const bool draws_samples =
          (use == Use::Read || use == Use::Action) && !is_end && !(input && input->change == Change::Loaded);
      // What runs on each step's own batch serves that step, as in mining hard examples.
      const auto before = earlier.extract(caller);
      const bool serves_step = before && before.mapped() != suspect.input.write &&
                               (suspect.input_is_trained_on || use != Use::Score || is_end);
      if (draws_samples || serves_step) {
        settled_.insert(caller);
      } else if (before || is_end) {
        confirm(caller);
      } else {
        waiting_[caller] = suspect.input.write;
      }
    }
    for (const auto& [caller, input] : earlier) confirm(caller);
  }

  void confirm(const Caller& caller) {
    if (!settled_.insert(caller).second || !first_time({.line = caller.first})) return;
    report(incidents_.at(caller.first));
  }

  std::map<Handle, Incident> incidents_;  ///< By line.
  std::map<Caller, Suspect> suspects_;    ///< Since the last update.
  std::map<Caller, WriteId> waiting_;     ///< The inputs of those before it, until the next step shows more.
  std::set<Caller> settled_;
};

Wording explain(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  const std::string_view type = evidence.layer_type ? name_in_reports(*evidence.layer_type) : "";
  const std::string layer = first_of({phrase("{} ({})", symptom.module, type), symptom.module,
                                      std::string(type), actor(symptom, "a layer")});
  const bool normalises = evidence.layer_type == LayerType::BatchNorm;
  Wording wording{
      .message = fmt::format("{} runs in train mode {}", layer,
                             first_of({phrase("in phase {}, where no gradients are taken", symptom.phase),
                                       "while no gradients are taken"})),
      .cause_label = evidence.ignores_mode ? "this is not told of eval()" : "the model is in train mode here",
      .symptom_label = normalises ? "updates its statistics from this data" : "drops values at random",
      .identity = symptom.phase,
      .notes = {normalises
                    ? "each result depends on the rest of its batch, and evaluation data leaks into the model"
                    : "results are noisy, and worse than the model really is"}};
  if (!evidence.ignores_mode) {
    wording.advise("call eval() on the model before evaluating, and train() before training again",
                   {change::CallEval{}});
  } else if (op_at(cause).has(kLayer) && op_at(cause).has(kDropsOut)) {
    wording.advise("pass dropout_p=0 unless self.training", {change::DropOnlyInTraining{}});
  } else {
    const std::string advice = "pass training=self.training, or use a layer that is made in __init__";
    wording.advise(advice, {change::SetArgument{"pass training=self.training", change::At::Cause, "training",
                                                "self.training"}});
  }
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("eval-in-train-mode");

}  // namespace culprit::probes::eval_in_train_mode
