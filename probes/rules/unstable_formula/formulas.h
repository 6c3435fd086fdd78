// Recognises a formula from its last op, through whatever only moves values in between.
#pragma once

#include "probes/rules/unstable_formula/evidence.h"

namespace culprit::probes::unstable_formula {

struct Match {
  Formula formula;
  const Write* inner;  ///< The softmax, sigmoid or exp that leaves the range of floats.
  bool of_complement = false;
};

std::optional<Match> match_logarithm(const History& history, const Op& log, WriteId operand);
std::optional<Match> match_quotient(const History& history, WriteId dividend, WriteId divisor);

/// Whether nothing keeps its input from growing as far as it takes.
bool can_fail(const History& history, const Match& match);

}  // namespace culprit::probes::unstable_formula
