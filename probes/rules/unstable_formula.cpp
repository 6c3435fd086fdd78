// A formula that is finite now, and will not be once the scores that go into it have grown.
#include "probes/core/rule.h"

namespace culprit::probes::unstable_formula {
namespace {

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
  bool yields_to(std::string_view rule) const { return rule == "non-finite"; }
};

bool is_exponent(const Write* write) {
  return write != nullptr && write->op != nullptr && write->op->domain == Domain::Exponent;
}

/// Whether training can take values as far as it likes, or a guard is in the way. What the table of ops does
/// not know counts as a guard.
class Growth {
 public:
  enum Direction : std::int8_t { kDown = -1, kUp = 1 };

  explicit Growth(const History& history) : history_(history) {}

  bool operand_may_grow(const Write& write, Direction direction) {
    const std::vector<WriteId> sources = history_.sources_of(write);
    return write.reads_parameter || (!sources.empty() && may_grow(sources[0], direction));
  }

 private:
  static constexpr int kMostWritesFollowed = 128;

  static Direction flipped(Direction direction, bool flips) {
    return flips ? static_cast<Direction>(-direction) : direction;
  }

  bool may_grow(WriteId id, Direction direction) {
    const Write* write = history_.at(id);
    if (write == nullptr || !write->has_node() || ++followed_ > kMostWritesFollowed) return false;
    const std::vector<WriteId> sources = history_.sources_of(*write);
    const bool is_capped = write->has(kClamps) || (write->has(kStaysInRange) && sources.size() > 1);
    if (sources.empty() || is_capped) return false;
    const auto either_way = [&](WriteId source) { return may_grow(source, kUp) || may_grow(source, kDown); };
    if (write->has(kLayer)) {
      // The others, such as an RNN, end in an activation of their own.
      return write->has(kLinear | kProduct | kKeepsAxes | kLooksUp) &&
             (write->reads_parameter || std::ranges::any_of(sources, either_way));
    }
    if (write->has(kRectifies)) return direction == kUp && may_grow(sources[0], kUp);
    if (write->has(kDropsSign)) return direction == kUp && either_way(sources[0]);
    if (write->has(kAdds | kMultiplies | kDivides) && sources.size() == 2) {
      return write->has(kAdds) ? sum_may_grow(*write, sources, direction) : product_may_grow(*write, sources);
    }
    if (write->has(kSubtracts) && follows_a_reading(*write)) return false;  // x - x.max().item()
    const bool flips = write->has(kNegates) || (write->has(kMultiplies | kDivides) && write->scalar < 0);
    const bool scales = write->has(kMultiplies | kDivides) && !std::isnan(write->scalar);
    return (scales || write->has(kAdds | kCopies | kSelects | kStaysInRange | kSums)) &&
           may_grow(sources[0], flipped(direction, flips));
  }

  bool sum_may_grow(const Write& sum, const std::vector<WriteId>& terms, Direction direction) {
    const Write* second = history_.at(terms[1]);
    const bool may_be_largest =
        second == nullptr || (second->has(kStaysInRange | kReduces) && !second->has(kSums));
    if (sum.has(kSubtracts) && may_be_largest) return false;
    return may_grow(terms[0], direction) || may_grow(terms[1], flipped(direction, sum.has(kSubtracts)));
  }

  /// A factor that is computed and cannot grow may be there to normalise. Labels and a temperature are given.
  bool product_may_grow(const Write& product, const std::vector<WriteId>& factors) {
    const auto is_free = [&](WriteId factor) { return may_grow(factor, kUp) && may_grow(factor, kDown); };
    const std::size_t learned = product.follows_graph_of(0) ? 0 : 1, other = 1 - learned;
    if (product.has(kDivides) && product.follows_graph_of(1)) return false;
    if (product.follows_graph_of(other))
      return factors[0] != factors[1] && is_free(factors[0]) && is_free(factors[1]);
    return !history_.descends_from(factors[other], factors[learned]) && is_free(factors[learned]);
  }

  bool follows_a_reading(const Write& write) const {
    const Write* before = history_.at(write.call - 1);
    return before != nullptr && before->change == Change::Read;
  }

  const History& history_;
  int followed_ = 0;
};

struct Match {
  Formula formula;
  const Write* inner;  ///< The softmax, sigmoid or exp that leaves the range of floats.
  bool of_complement = false;
};

/// Recognises a formula from its last op, through whatever only moves values in between.
class Formulas {
 public:
  explicit Formulas(const History& history) : history_(history) {}

  std::optional<Match> in_logarithm(const Op& log, WriteId operand) const {
    const Write* input = maker_of(operand);
    if (input == nullptr) return std::nullopt;
    const bool adds_one = log.domain == Domain::LogOnePlus;
    const Write* added = adds_one ? input : beside_one(input, false);
    if (is_exponent(added)) return Match{Formula::Softplus, added};
    const Write* taken = added != nullptr && added->has(kNegates) ? operand_of(added)
                         : adds_one                               ? nullptr
                                                                  : beside_one(input, true);
    if (taken != nullptr) return log_of(taken, true);
    if (adds_one) return std::nullopt;
    if (!input->has(kSums)) return log_of(input, false);
    const Write *terms = operand_of(input), *picked = unmasked(terms);
    if (is_exponent(picked)) return Match{Formula::LogSumExp, picked};
    return picked != terms && picked != nullptr ? log_of(picked, false) : std::nullopt;
  }

  std::optional<Match> in_quotient(WriteId dividend, WriteId divisor) const {
    const Write *top = unmasked(maker_of(dividend)), *bottom = is_exponent(top) ? maker_of(divisor) : nullptr;
    if (bottom == nullptr) return std::nullopt;
    if (is_exponent(beside_one(bottom, false))) return Match{Formula::Sigmoid, top};
    // An epsilon there does nothing against Inf / Inf.
    if (bottom->has(kAdds) && bottom->sources == 1) bottom = operand_of(bottom);
    const bool is_total =
        bottom != nullptr && bottom->has(kSums) && is_exponent(unmasked(operand_of(bottom)));
    return is_total ? std::optional(Match{Formula::Softmax, top}) : std::nullopt;
  }

  bool can_fail(const Match& match) const {
    const bool is_log = match.formula == Formula::LogSoftmax || match.formula == Formula::LogSigmoid;
    const Write* inner = match.inner;
    if (is_log && is_exponent(inner) && !inner->reads_parameter) {
      // Taking the maximum off keeps exp from overflowing, but not from giving 0.
      const Write* shifted = operand_of(inner);
      if (shifted != nullptr && shifted->has(kSubtracts)) inner = shifted;
    }
    return Growth(history_).operand_may_grow(*inner, Growth::kUp) ||
           (is_log && Growth(history_).operand_may_grow(*inner, Growth::kDown));
  }

 private:
  std::optional<Match> log_of(const Write* chances, bool of_complement) const {
    if (chances->has(kSoftmax)) return Match{Formula::LogSoftmax, chances, of_complement};
    if (chances->has(kSigmoid)) return Match{Formula::LogSigmoid, chances, of_complement};
    if (chances->op == nullptr) return std::nullopt;
    const std::vector<WriteId> sources = history_.sources_of(*chances);
    if (chances->has(kDivides) && sources.size() == 2) {
      const std::optional<Match> written = in_quotient(sources[0], sources[1]);
      if (!written) return std::nullopt;
      return Match{written->formula == Formula::Softmax ? Formula::LogSoftmax : Formula::LogSigmoid,
                   written->inner, of_complement};
    }
    const bool inverts =
        chances->op->domain == Domain::Reciprocal || (chances->has(kDivides) && std::isnan(chances->scalar));
    const Write* power = inverts ? beside_one(operand_of(chances), false) : nullptr;
    return is_exponent(power) ? std::optional(Match{Formula::LogSigmoid, power, of_complement})
                              : std::nullopt;
  }

  /// The x of `1 + x`, or of `1 - x`. A tiny epsilon beside that 1 is rounded away.
  const Write* beside_one(const Write* write, bool subtracted) const {
    const bool fits = write != nullptr && write->has(kAdds) && write->has(kSubtracts) == subtracted &&
                      write->sources == 1 && static_cast<float>(write->scalar) == 1;
    return fits ? operand_of(write) : nullptr;
  }

  /// The x of `x * mask`, where the mask is of whole numbers or multiplies an exponential. Inf * 0 is NaN.
  const Write* unmasked(const Write* write) const {
    if (write == nullptr || !write->has(kMultiplies) || write->sources != 2) return write;
    const std::vector<WriteId> factors = history_.sources_of(*write);
    const std::size_t learned = write->follows_graph_of(0) ? 0 : 1;
    if (factors.empty() || write->follows_graph_of(1 - learned)) return write;
    const Write *values = maker_of(factors[learned]), *mask = maker_of(factors[1 - learned]);
    return is_exponent(values) || (mask != nullptr && !mask->is_floating) ? values : write;
  }

  const Write* operand_of(const Write* write) const {
    const std::vector<WriteId> sources = write ? history_.sources_of(*write) : std::vector<WriteId>();
    return sources.empty() ? nullptr : maker_of(sources[0]);
  }

  /// A mask may be there to keep the bad values out.
  const Write* maker_of(WriteId id) const {
    const Write* write = history_.at(id);
    if (write == nullptr || write->change == Change::PartlyWritten) return nullptr;
    const bool only_moves = (write->has(kCopies | kSelects) && !write->has(kMaskFirst | kMaskSecond)) ||
                            (write->has(kMultiplies) && write->scalar == 1);
    return only_moves ? operand_of(write) : write;
  }

  const History& history_;
};

class Listener : public Detector {
 public:
  using Detector::Detector;
  static constexpr Traits kOps = kLogarithm | kDivides;

  void on(const ParametersAssigned& event) { optimizers_ += event.is_new ? 1 : 0; }

  void on(const OpCall& call) {
    if (call.site.pass != Pass::Forward || call.nodes == 0 || call.operands.empty()) return;
    if (call.op->has(kDivides) && call.operands.size() != 2) return;
    const Formulas formulas(history);
    const std::optional<Match> match =
        call.op->has(kLogarithm) ? formulas.in_logarithm(*call.op, call.operands[0].write())
                                 : formulas.in_quotient(call.operands[0].write(), call.operands[1].write());
    if (!match || reported_.contains(match->formula) || !formulas.can_fail(*match)) return;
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
      return std::ranges::none_of(backward.roots, [&](const TensorInfo& root) {
        return history.descends_from(root.write(), suspect.result);
      });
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
    {"the logarithm of a sum of exponentials will overflow once its input has grown",
     "in float32 exp() is Inf above 88.7", "use torch.logsumexp"},
};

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

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("unstable-formula");

}  // namespace culprit::probes::unstable_formula
