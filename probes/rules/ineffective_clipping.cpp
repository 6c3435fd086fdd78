// Gradients are clipped, and the step does not use what the clipping left.
#include <unordered_map>

#include "probes/core/rule.h"

namespace culprit::probes::ineffective_clipping {
namespace {

enum class Reason : std::uint8_t { BeforeUnscale, BeforeBackward, AfterStep, SpentIterator, OtherParameters };
constexpr Names names_of(Reason /*reason*/) {
  return {"before-unscale", "before-backward", "after-step", "spent-iterator", "other-parameters"};
}

struct Evidence {
  std::optional<Reason> reason;
  std::optional<double> limit, loss_scale;
  std::string optimizer;
  bool raised = false;

  void fields(auto&& field) {
    field("reason", reason, "When the clipping comes, or what is wrong with the parameters that it is given");
    field("limit", limit, "The norm or the value that it clips to");
    field("loss_scale", loss_scale, "What the gradients are still multiplied by");
    field("optimizer", optimizer, "The optimizer whose step it is meant for");
    field("raised", raised, "PyTorch has refused the call");
  }
  Severity severity() const { return raised ? Severity::Error : Severity::Warning; }
};

/// The order of a loop's statements shows at once, so only that many steps of each optimizer are looked at.
constexpr int kStepsWatched = 12;
/// Rounds in a row in which a line clips in vain. Other parameters may just have had no gradient yet.
constexpr int kWastedRounds = 2, kWastedRoundsOnOthers = 8;
/// A limit this large is there to have the norm returned.
constexpr double kNoLimit = 1e6;
/// A limit of at least this share of the loss scale has been multiplied by it, as PyTorch's manual allows.
constexpr double kScaledLimit = 0.05;

class Listener : public Detector {
 public:
  using Detector::Detector;
  static constexpr Traits kOps = kClamps;

  void on(const ParametersAssigned& event) {
    if (!begins_training(event)) return;
    steps_[event.optimizer] = 0;
    is_watching_ = true;
    last_step_.reset();
  }

  void on(const GradientsAccumulated& event) {
    if (!is_watching_) return;
    backward_ = event.site;
    has_fresh_gradients_ = !event.parameters.empty();
    gradients_.clear();
    for (const Handle parameter : event.parameters) {
      accumulated_at_[parameter] = history.now();
      if (const std::optional<WriteId> gradient = gradient_of(parameter)) gradients_.insert(*gradient);
    }
  }

  /// Clipping by hand, as in `p.grad.clamp_(-1, 1)`.
  void on(const OpCall& call) {
    if (!is_watching_ || call.site.has(kClipping) || call.site.pass != Pass::Forward) return;
    if (call.operands.empty() || !call.operands[0].is_written ||
        !gradients_.contains(call.operands[0].write()))
      return;
    note_clip({.site = call.site, .since = history.now()}, history.now() + 1);
  }

  void on(const GradientsClipped& event) {
    if (event.raised) {
      if (first_time(event.site))
        report({event.site, event.site}, Evidence{.reason = Reason::SpentIterator, .raised = true});
    } else if (is_watching_ && !(event.limit >= kNoLimit)) {
      note_clip(event, history.now());
    }
  }

  void on(const OptimizerStep& step) {
    if (!is_watching_) return;
    if (!step.skipped) judge(step);
    last_step_ = step.site;
    has_fresh_gradients_ = false;
    for (auto& [line, clip] : clips_) clip.has_met_step = true;
    if (step.skipped) return;
    ++steps_[step.optimizer];
    // One that never steps must not keep this going for good.
    is_watching_ =
        std::ranges::any_of(steps_, [](const auto& each) { return each.second < kStepsWatched; }) &&
        steps_[step.optimizer] < 8 * kStepsWatched;
    if (is_watching_) return;
    clips_.clear();
    accumulated_at_.clear();
    steps_.clear();
  }

 private:
  /// What one line has clipped since the step before.
  struct Clip {
    GradientsClipped call;
    WriteId end = kNoWrite;
    Reason reason = Reason::BeforeBackward;  ///< If it turns out to be in vain.
    bool is_used = false, has_met_step = false, has_missed_step = false;
    int wasted_rounds = 0;
  };

  void note_clip(const GradientsClipped& call, WriteId end) {
    const auto [entry, is_first] = clips_.try_emplace(call.site.line, Clip{call});
    Clip& clip = entry->second;
    const bool wrote = end > history.now() || history.first_since(call.since, &Write::is_in_place) != nullptr;
    if (has_fresh_gradients_) {
      clip.reason = wrote               ? Reason::BeforeBackward
                    : call.may_be_spent ? Reason::SpentIterator
                                        : Reason::OtherParameters;
    } else if (is_first && last_step_ && last_step_->tick == call.site.tick) {
      clip.reason = Reason::AfterStep;
    }
    if (clip.has_met_step) {
      clip.call = call;
      clip.is_used = clip.has_met_step = clip.has_missed_step = false;
    }
    clip.end = end;
  }

  /// The write of a clip that a parameter's gradient has come through, with no backward() since.
  const Write* write_of(const Clip& clip, Handle parameter, WriteId gradient) const {
    const auto accumulated = accumulated_at_.find(parameter);
    if (accumulated != accumulated_at_.end() && accumulated->second >= clip.end) return nullptr;
    const auto is_its = [&](const Write& write) { return write.id < clip.end && write.is_in_place(); };
    return behind(gradient, is_its, clip.call.since);
  }

  /// A host may not tell what a write in place has read, and a master copy has another storage.
  const Write* behind(WriteId gradient, const History::Test& matches, WriteId since) const {
    for (const Write* write : history.lineage(gradient)) {
      if (write->id >= since && matches(*write)) return write;
    }
    return history.find_ancestor(gradient, matches, since);
  }

  void judge(const OptimizerStep& step) {
    if (clips_.empty()) return;
    bool has_gradients = false, is_clipped = false;
    for (const Handle parameter : step.parameters) {
      const std::optional<WriteId> gradient = gradient_of(parameter);
      if (!gradient) continue;
      has_gradients = true;
      for (auto& [line, clip] : clips_) {
        const Write* clipped = write_of(clip, parameter, *gradient);
        if (clipped == nullptr) continue;
        is_clipped = true;
        clip.wasted_rounds = 0;
        if (!std::exchange(clip.is_used, true)) check_scale(clip, *gradient, clipped->id, step);
      }
    }
    if (!has_gradients || is_clipped) return;
    for (auto& [line, clip] : clips_) {
      // A clip that has left gradients behind may be for an optimizer that steps after this one.
      if (clip.is_used || std::exchange(clip.has_missed_step, true)) continue;
      const int enough = clip.reason == Reason::OtherParameters ? kWastedRoundsOnOthers : kWastedRounds;
      if (++clip.wasted_rounds >= enough && !has_moved_weights(clip)) blame(clip, step, {clip.reason});
    }
  }

  /// As in sharpness-aware training, where a first gradient tells where to take the second.
  bool has_moved_weights(const Clip& clip) const {
    const auto is_its = [&](const Write& write) { return write.id < clip.end && write.is_in_place(); };
    return history.first_since(clip.end, [&](const Write& write) {
      return write.is_in_place() && write.reads_parameter && write.site.pass == Pass::Forward &&
             history.find_ancestor(write.id, is_its, clip.call.since) != nullptr;
    }) != nullptr;
  }

  void check_scale(const Clip& clip, WriteId gradient, WriteId clipped, const OptimizerStep& step) {
    const auto unscales = [](const Write& write) { return write.has(kUnscales); };
    if (behind(gradient, unscales, clipped) == nullptr || !scaled_.insert(clip.call.site.line).second) return;
    const std::optional<double> scale = host.loss_scale();
    const double limit = std::isnan(clip.call.limit) ? 1 : clip.call.limit;
    if (scale && limit < kScaledLimit * *scale)
      blame(clip, step, {.reason = Reason::BeforeUnscale, .loss_scale = scale});
  }

  void blame(const Clip& clip, const OptimizerStep& step, Evidence evidence) {
    if (!first_time(clip.call.site)) return;
    Path path{clip.call.site, step.site};
    if (evidence.reason == Reason::BeforeBackward)
      path.chain.push_back({backward_, "the gradients that the step uses are made here"});
    if (!std::isnan(clip.call.limit)) evidence.limit = clip.call.limit;
    evidence.optimizer = host.variable_of(step.optimizer);
    report(path, evidence);
  }

  bool is_watching_ = false;
  std::unordered_map<Handle, int> steps_;  ///< By optimizer.
  std::map<Handle, Clip> clips_;           ///< By line.
  std::set<Handle> scaled_;                ///< The lines that are known to clip scaled gradients.
  std::unordered_map<Handle, WriteId> accumulated_at_;
  std::set<WriteId> gradients_;  ///< As the last backward() left them.
  CallSite backward_;
  std::optional<CallSite> last_step_;
  bool has_fresh_gradients_ = false;
};

Wording explain(const Fault<Evidence>& fault) {
  const Evidence& evidence = fault.evidence;
  const std::string optimizer = first_of({evidence.optimizer, "optimizer"});
  const change::MoveBeforeSymptom move{"clip between backward() and the step"};
  Wording wording{.message = "the clipping does not bound the gradients that " + optimizer + ".step() uses",
                  .cause_label = "this has no effect on the step",
                  .symptom_label = "this applies the gradients unclipped"};
  if (evidence.reason == Reason::BeforeUnscale) {
    wording.message = "gradients are clipped while they are still multiplied by the loss scale";
    wording.cause_label = "this clips the scaled gradients";
    wording.symptom_label = "this unscales what is left of them";
    if (evidence.limit && evidence.loss_scale) {
      wording.note(phrase("with a scale of {}, the limit of {} is in effect one of {}", evidence.loss_scale,
                          evidence.limit, *evidence.limit / *evidence.loss_scale));
    }
    wording.advise("call scaler.unscale_(" + optimizer + ") before clipping", {change::UnscaleFirst{}});
  } else if (evidence.reason == Reason::SpentIterator) {
    wording.message = "the clipping is given an iterator that is used up, and so clips nothing";
    if (evidence.raised) wording.cause_label = wording.symptom_label = "PyTorch refuses to clip nothing";
    wording.note("parameters() returns a generator, which an optimizer or an earlier call leaves empty");
    wording.advise("call parameters() anew each time, or keep a list of them", {change::ListParameters{}});
  } else if (evidence.reason == Reason::OtherParameters) {
    wording.message = "the clipping is given parameters that have no gradients";
    wording.advise("clip the parameters that " + optimizer + " updates", {change::ClipOptimized{}});
  } else {
    if (evidence.reason == Reason::AfterStep)
      wording.message = "gradients are clipped after the step has used them";
    if (evidence.reason == Reason::BeforeBackward)
      wording.message = "gradients are clipped before backward() has made them";
    wording.advise("clip after the last backward(), and before " + optimizer + ".step()", {move});
  }
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("ineffective-clipping");

}  // namespace culprit::probes::ineffective_clipping
