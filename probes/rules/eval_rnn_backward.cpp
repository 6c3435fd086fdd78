#include "probes/rules/rules.h"

namespace culprit::probes::rules {

Wording eval_rnn_backward(const Facts& facts) {
  const auto& [cause, symptom, evidence] = facts;
  const Fact intent = evidence["intent"];
  const std::string rnn = first_of({symptom.module, op_of(symptom, "an RNN")});
  const std::string without_cudnn =
      "set torch.backends.cudnn.enabled = False, which is slower but computes the same";
  Wording wording{
      .message = "backward goes through " + rnn + ", which ran in eval mode; cuDNN refuses that",
      .cause_label = "eval mode is set here",
      .symptom_label = op_of(symptom, "the RNN") + " runs in eval mode, so cuDNN keeps nothing for backward",
  };

  if (intent.is("intended") || (!intent.known() && evidence["eval_intended"].is_true())) {
    wording.note(
        "eval mode looks intended, as gradients go to the input of a fixed model; train() would turn dropout "
        "on");
    wording.advise("keep eval mode and " + without_cudnn);
  } else if (intent.is("freeze")) {
    wording.note("eval() does not freeze a layer: gradients still flow through it and into its weights");
    wording.advise("to freeze " + rnn + ", call requires_grad_(False) on it and leave it in train mode");
    wording.advise("if its dropout must stay off too, keep eval mode and " + without_cudnn);
  } else if (intent.is("late-train")) {
    wording.chain_label = "too late: the forward has already run";
    wording.note("the mode at the time of the forward is what counts");
    wording.advise("move the call of train() before the forward");
  } else if (intent.is("forgotten")) {
    wording.cause_label += ", and nothing switches back";
    wording.advise("call train() on the model at the start of every training epoch");
  } else {
    wording.advise("if this is training, call train() on the model before the forward");
    wording.advise("if eval mode is intended, " + without_cudnn);
  }
  if (evidence["predicted"].is_true()) {
    wording.note(
        "the CPU lets this pass; a GPU raises \"cudnn RNN backward can only be called in training mode\"");
  }
  return wording;
}

}  // namespace culprit::probes::rules
