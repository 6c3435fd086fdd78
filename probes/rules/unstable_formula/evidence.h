// A formula that is finite now, and will not be once the scores that go into it have grown.
#pragma once

#include "probes/core/rule.h"

namespace culprit::probes::unstable_formula {

enum class Formula : std::uint8_t { LogSoftmax, LogSigmoid, Softplus, Softmax, Sigmoid, LogSumExp };
constexpr Names names_of(Formula /*formula*/) {
  return {"log-softmax", "log-sigmoid", "softplus", "softmax", "sigmoid", "logsumexp"};
}

struct Evidence {
  std::optional<Formula> formula;
  bool of_complement = false, has_opponent = false;

  void fields(auto&& field) {
    field("formula", formula, "What is written out");
    field("of_complement", of_complement, "It takes the logarithm of 1 - p, which is 0 far sooner than p is");
    field("has_opponent", has_opponent,
          "It is a GAN's loss, whose scores a second optimizer holds back. The finding is then a note");
  }
  Severity severity() const { return has_opponent ? Severity::Note : Severity::Warning; }
  bool yields_to(const Rival& other) const { return other.rule == "non-finite"; }
};

Wording explain(const Fault<Evidence>& fault);

}  // namespace culprit::probes::unstable_formula
