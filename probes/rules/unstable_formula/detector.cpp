#include "probes/rules/unstable_formula/formulas.h"

namespace culprit::probes::unstable_formula {
namespace {

class Listener : public Detector {
 public:
  using Detector::Detector;
  static constexpr Traits kOps = kLogarithm | kDivides;

  void on(const ParametersAssigned& event) { optimizers_ += event.is_new ? 1 : 0; }

  void on(const OpCall& call) {
    if (call.site.pass != Pass::Forward || call.nodes == 0 || call.operands.empty()) return;
    if (call.op->has(kDivides) && call.operands.size() != 2) return;
    const std::optional<Match> match =
        call.op->has(kLogarithm)
            ? match_logarithm(history, *call.op, call.operands[0].write())
            : match_quotient(history, call.operands[0].write(), call.operands[1].write());
    if (!match || reported_.contains(match->formula) || !can_fail(history, *match)) return;
    // One that is written out may be the first part of another, which is then the one to replace.
    std::erase_if(suspects_, [&](const Suspect& each) {
      return each.outer.line == call.site.line ||
             (each.inner_write == match->inner->id && each.formula != match->formula);
    });
    suspects_.push_back({match->formula, match->of_complement, match->inner->site, call.site,
                         match->inner->id, history.now()});
  }

  /// A formula that only feeds a metric does no harm to the training.
  void on(const Backward& backward) {
    std::erase_if(suspects_, [&](const Suspect& suspect) {
      return !history.descends_from(backward.roots, suspect.result);
    });
    for (const Suspect& suspect : suspects_) {
      if (reported_.insert(suspect.formula).second) confirm(suspect);
    }
    suspects_.clear();
  }

 private:
  struct Suspect {
    Formula formula;
    bool of_complement;
    CallSite inner, outer;
    WriteId inner_write, result;
  };

  /// A loss often has the same formula for each of its terms.
  void confirm(const Suspect& first) {
    const bool starts_at_exp = first.inner.op->domain == Domain::Exponent;
    Path path{starts_at_exp ? first.inner : first.outer, first.outer};
    if (!starts_at_exp) path.chain.push_back({first.inner, "this can round to exactly 0 or 1"});
    Evidence evidence{first.formula};
    for (const Suspect& each : suspects_) {
      if (each.formula != first.formula) continue;
      evidence.of_complement |= each.of_complement;
      // One input is to give 1 and another 0, where a loss with labels has both terms for the same input.
      evidence.has_opponent |= optimizers_ > 1 && first.formula == Formula::LogSigmoid &&
                               each.of_complement != first.of_complement &&
                               each.inner_write != first.inner_write;
      if (&each != &first) path.chain.push_back({each.outer, "and so is this"});
    }
    report(path, evidence);
  }

  std::vector<Suspect> suspects_;  ///< Since the last backward().
  std::set<Formula> reported_;
  std::int64_t optimizers_ = 0;
};

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("unstable-formula");

}  // namespace culprit::probes::unstable_formula
