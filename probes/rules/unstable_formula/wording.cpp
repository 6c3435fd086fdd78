#include "probes/rules/unstable_formula/evidence.h"

namespace culprit::probes::unstable_formula {
namespace {

struct Words {
  const char *message, *limit, *cure;
};

constexpr Words kWords[] = {
    {"the logarithm of a softmax will be -Inf once the model is confident",
     "in float32 a probability is 0 once its score is 104 behind the largest",
     "take log_softmax of the scores, or give them to cross_entropy"},
    {"the logarithm of a sigmoid will be -Inf once the model is confident",
     "in float32 a sigmoid is 0 below a score of about -89",
     "use F.logsigmoid(x), and F.logsigmoid(-x) for log(1 - p), or binary_cross_entropy_with_logits"},
    {"a softplus that is written out will overflow once its input has grown",
     "in float32 exp() is Inf above 88.7", "use F.softplus(x) for log(1 + exp(x))"},
    {"a softmax that is written out will be NaN once its scores have grown",
     "in float32 exp() is Inf above 88.7", "use softmax, or subtract the largest score before exp()"},
    {"a sigmoid that is written out will be NaN once its input has grown",
     "in float32 exp() is Inf above 88.7", "use torch.sigmoid(x)"},
    {"the logarithm of a sum of exponentials will be infinite once its input is far from 0",
     "in float32 exp() is Inf above 88.7, and 0 below -104",
     "use torch.logsumexp, with any weights added as logarithms"},
};

}  // namespace

Wording explain(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  Wording wording{.message = "a formula will overflow once its input has grown",
                  .cause_label = same_stretch(cause, symptom) ? "this is finite only while its input is not 0"
                                                              : "nothing bounds the input of this",
                  .symptom_label = same_stretch(cause, symptom) ? "" : "the loss depends on this"};
  if (!evidence.formula) {
    wording.advise("use the function that PyTorch has for the whole formula", {change::UseStableForm{}});
    return wording;
  }
  const Words& words = kWords[static_cast<int>(*evidence.formula)];
  wording.message = words.message;
  wording.note(evidence.of_complement ? "in float32 1 - p is 0 once a score leads by 17" : words.limit);
  if (evidence.has_opponent) wording.note("in a GAN that comes only if the discriminator wins");
  wording.advise(words.cure, {change::UseStableForm{}});
  return wording;
}

}  // namespace culprit::probes::unstable_formula
