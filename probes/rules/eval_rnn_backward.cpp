// cuDNN refuses a backward through an RNN that ran in eval mode. This predicts it on any device.
#include <deque>

#include "probes/core/rule.h"

namespace culprit::probes::eval_rnn_backward {
namespace {

enum class Intent : std::uint8_t { Forgotten, LateTrain, Freeze, Intended };
constexpr Names names_of(Intent /*intent*/) { return {"forgotten", "late-train", "freeze", "intended"}; }

struct Evidence {
  std::optional<Intent> intent;
  bool eval_intended = false, predicted = false, trained = false;

  void fields(auto&& field) {
    field(
        "intent", intent,
        "Why it is in eval mode: left over from evaluation, `train()` came after the forward, only this part "
        "is in eval mode, or the gradients are for the input of a fixed model");
    field("eval_intended", eval_intended, "The intent is the last of these");
    field("predicted", predicted, "It was found on the CPU, where PyTorch raises nothing");
    field("trained", trained, "An optimizer trains the RNN");
  }
  Severity severity() const { return Severity::Error; }
};

/// An evaluation that leaves gradients on makes many forwards, which no backward will reach.
constexpr std::size_t kMostForwards = 256;

class Listener : public Detector {
 public:
  using Detector::Detector;
  static constexpr Traits kOps = kRecurrent;

  void on(const OpCall& call) {
    if (call.mode.training) {
      evaluated_.erase(call.site.module);
      return;
    }
    const bool after_evaluation = !evaluated_.insert(call.site.module).second;
    if (call.nodes == 0 || !call.uses_cudnn) return;
    if (forwards_.size() == kMostForwards) forwards_.pop_front();
    forwards_.push_back(
        {call.site, host.mode_set_at(call.site.module), call.first_node, call.nodes, after_evaluation});
  }

  void on(const Backward& backward) { backward_ = backward.site; }

  void on(const NodeRun& run) {
    const auto forward = std::ranges::find_if(forwards_, [&](const Forward& each) {
      const std::int64_t place = run.node.sequence - each.first_node.sequence;
      return run.node.thread == each.first_node.thread && place >= 0 && place < each.nodes;
    });
    if (forward == forwards_.end()) return;
    const Forward reached = *forward;
    forwards_.erase(forward);
    if (first_time(reached.eval_call.value_or(reached.site))) blame(reached);
  }

 private:
  struct Forward {
    CallSite site;
    std::optional<CallSite> eval_call;
    NodeId first_node;
    std::int64_t nodes;
    bool after_evaluation;  ///< It had run in eval mode before, and not in train mode since.
  };

  void blame(const Forward& forward) {
    Path path{forward.eval_call.value_or(forward.site), forward.site.at_time_of(backward_)};
    if (forward.eval_call) path.cause.op = &op_named("eval");
    const std::optional<Intent> intent = intent_of(forward);
    const std::optional<CallSite> train_call = host.mode_set_at(forward.site.module);
    if (intent == Intent::LateTrain && train_call) {
      path.chain.push_back({*train_call, "too late: the forward has already run"});
    }
    path.chain.push_back({backward_, "backward() reaches the RNN from here"});
    if (intent != Intent::Intended && intent != Intent::LateTrain) path.topic = Topic::EvalMode;
    const std::optional<ModuleState> rnn = host.module(forward.site.module);
    report(path, Evidence{intent, intent == Intent::Intended, !host.is_on_gpu(), rnn && rnn->is_trained});
  }

  std::optional<Intent> intent_of(const Forward& forward) {
    const std::optional<ModuleState> rnn = host.module(forward.site.module),
                                     model = host.module(forward.site.model);
    if (!rnn || !model) return std::nullopt;
    if (rnn->training) return Intent::LateTrain;
    if (model->training) return Intent::Freeze;
    if (!model->is_trained) return Intent::Intended;
    const bool is_left_over =
        forward.after_evaluation || (forward.eval_call && forward.eval_call->phase != forward.site.phase);
    return is_left_over ? std::optional(Intent::Forgotten) : std::nullopt;
  }

  std::deque<Forward> forwards_;
  std::set<Handle> evaluated_;
  CallSite backward_;
};

Wording explain(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  const std::string rnn = first_of({symptom.module, quoted_op(symptom, "an RNN")});
  const std::string without_cudnn =
      "keep eval mode and set torch.backends.cudnn.enabled = False, which is slower but computes the same";
  const change::InsertBeforeLoop switch_off{without_cudnn, "torch.backends.cudnn.enabled = False"};
  Wording wording{.message = "backward goes through " + rnn + ", which ran in eval mode; cuDNN refuses that",
                  .cause_label = "eval mode is set here",
                  .symptom_label = quoted_op(symptom, "the RNN") +
                                   " runs in eval mode, so cuDNN keeps nothing for backward"};

  if (evidence.intent == Intent::Intended || (!evidence.intent && evidence.eval_intended)) {
    wording.note(
        "eval mode looks intended, as gradients go to the input of a fixed model; train() would turn dropout "
        "on");
    wording.advise(without_cudnn, {switch_off});
  } else if (evidence.intent == Intent::Freeze && evidence.trained) {
    wording.note("an optimizer trains " + rnn + ", and eval() does not keep it from that");
    wording.advise("call train() on the whole model after this, and before the training",
                   {change::CallTrain{}});
    wording.advise("if its dropout must stay off, " + without_cudnn, {switch_off});
  } else if (evidence.intent == Intent::Freeze) {
    wording.note("eval() does not freeze a layer: gradients still flow through it and into its weights");
    wording.advise("to freeze " + rnn + ", call requires_grad_(False) on it and leave it in train mode",
                   {change::FreezeInsteadOfEval{}});
    wording.advise("if its dropout must stay off too, " + without_cudnn, {switch_off});
  } else if (evidence.intent == Intent::LateTrain) {
    wording.note("the mode at the time of the forward is what counts");
    wording.advise("move the call of train() before the forward", {change::CallTrain{}});
  } else if (evidence.intent == Intent::Forgotten) {
    wording.cause_label += ", and nothing switches back";
    wording.advise("call train() on the model at the start of every training epoch", {change::CallTrain{}});
  } else {
    wording.advise("if this is training, call train() on the model before the forward",
                   {change::CallTrain{}});
    wording.advise("if eval mode is intended, " + without_cudnn, {switch_off});
  }
  if (evidence.predicted) {
    wording.note(
        "the CPU lets this pass; a GPU raises \"cudnn RNN backward can only be called in training mode\"");
  }
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("eval-rnn-backward");

}  // namespace culprit::probes::eval_rnn_backward
