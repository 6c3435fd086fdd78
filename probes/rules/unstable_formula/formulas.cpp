#include "probes/rules/unstable_formula/formulas.h"

namespace culprit::probes::unstable_formula {
namespace {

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
    if (write->has(kDropsSign) || is_square(*write, sources))
      return direction == kUp && (either_way(sources[0]) || is_distance_from_weights(sources[0]));
    if (write->has(kDivides) && sources.size() == 2 && is_learned_scale(sources[1]))
      return may_grow(sources[0], direction);
    if (write->has(kAdds | kMultiplies | kDivides) && sources.size() == 2) {
      return write->has(kAdds) ? sum_may_grow(*write, sources, direction) : product_may_grow(*write, sources);
    }
    if (write->has(kSubtracts) && follows_a_reading(*write)) return false;  // x - x.max().item()
    const bool flips = write->has(kNegates) || (write->has(kMultiplies | kDivides) && write->scalar < 0);
    const bool scales = write->has(kMultiplies | kDivides) && !std::isnan(write->scalar);
    return (scales || write->has(kAdds | kCopies | kSelects | kStaysInRange | kSums)) &&
           may_grow(sources[0], flipped(direction, flips));
  }

  static bool is_square(const Write& write, const std::vector<WriteId>& sources) {
    if (write.has(kMultiplies)) return sources.size() == 2 && sources[0] == sources[1];
    return write.op->domain == Domain::Power && sources.size() == 1 && write.scalar == 2;
  }

  /// A sample may lie as far as it likes from a learned mean, whatever scale divides that.
  bool is_distance_from_weights(WriteId id) const {
    const Write* write = history_.at(id);
    if (write != nullptr && write->has(kDivides)) write = history_.source_of(*write);
    return write != nullptr && write->has(kSubtracts) && write->reads_parameter;
  }

  /// Such as a standard deviation. Unlike a norm, it does not keep what it divides from growing.
  bool is_learned_scale(WriteId id) const {
    const Write* write = history_.at(id);
    while (write != nullptr && write->sources == 1 && write->op != nullptr &&
           (write->has(kAdds | kMultiplies | kCopies | kDropsSign) || write->op->domain == Domain::Power))
      write = history_.source_of(*write);
    return write != nullptr && write->has_node() && (is_exponent(write) || write->has(kRectifies));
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
    if (product.follows_graph_of(other)) return is_free(factors[0]) && is_free(factors[1]);
    return !history_.descends_from(factors[other], factors[learned]) && is_free(factors[learned]);
  }

  bool follows_a_reading(const Write& write) const {
    const Write* before = history_.at(write.call - 1);
    return before != nullptr && before->change == Change::Read;
  }

  const History& history_;
  int followed_ = 0;
};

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
    if (const Write* density = density_among(terms, kMostFactors)) return Match{Formula::LogSumExp, density};
    return picked != terms && picked != nullptr ? log_of(picked, false) : std::nullopt;
  }

  std::optional<Match> in_quotient(WriteId dividend, WriteId divisor) const {
    const Write *part = maker_of(dividend), *summed = summed_exponent(part);
    const Write* top = summed != nullptr ? summed : unmasked(part);
    if (!is_exponent(top)) return std::nullopt;
    const Write* bottom = maker_of(divisor);
    if (summed == nullptr && is_exponent(beside_one(bottom, false))) return Match{Formula::Sigmoid, top};
    // One sum over another is a share only if both are of the same terms.
    const Write* terms = total_among(bottom, kMostAdditions);
    const bool is_share = terms != nullptr && (summed == nullptr || summed == terms);
    return is_share ? std::optional(Match{Formula::Softmax, top}) : std::nullopt;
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
           ((is_log || match.formula == Formula::LogSumExp) &&
            Growth(history_).operand_may_grow(*inner, Growth::kDown));
  }

 private:
  /// A weight, a normaliser and a constant.
  static constexpr int kMostFactors = 3;
  /// Two sums, a term that is taken out of them, and an epsilon, which does nothing against Inf / Inf.
  static constexpr int kMostAdditions = 3;

  /// The exp of `exp(x).sum()` or of `(exp(x) * mask).sum()`.
  const Write* summed_exponent(const Write* sum) const {
    const Write* terms = sum != nullptr && sum->has(kSums) ? unmasked(operand_of(sum)) : nullptr;
    return is_exponent(terms) ? terms : nullptr;
  }

  /// The same where the sum is one term of several, as in `positive + negatives.sum(1)`.
  const Write* total_among(const Write* term, int additions_left) const {
    if (term == nullptr || additions_left == 0 || !term->has(kAdds)) return summed_exponent(term);
    for (const WriteId part : history_.sources_of(*term)) {
      if (const Write* total = total_among(maker_of(part), additions_left - 1)) return total;
    }
    return nullptr;
  }

  /// The exp that can reach 0 in a term of a mixture, such as `weight * exp(-z * z / 2) / sigma`.
  const Write* density_among(const Write* term, int factors_left) const {
    if (is_exponent(term)) {
      const bool vanishes = !term->reads_parameter &&
                            Growth(history_).operand_may_grow(*term, Growth::kDown) &&
                            !Growth(history_).operand_may_grow(*term, Growth::kUp);
      return vanishes ? term : nullptr;
    }
    if (term == nullptr || factors_left == 0 || !term->has(kMultiplies | kDivides)) return nullptr;
    std::vector<WriteId> factors = history_.sources_of(*term);
    if (term->has(kDivides) && !factors.empty()) factors.resize(1);
    for (const WriteId factor : factors) {
      if (const Write* density = density_among(maker_of(factor), factors_left - 1)) return density;
    }
    return nullptr;
  }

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

}  // namespace

std::optional<Match> match_logarithm(const History& history, const Op& log, WriteId operand) {
  return Formulas(history).in_logarithm(log, operand);
}

std::optional<Match> match_quotient(const History& history, WriteId dividend, WriteId divisor) {
  return Formulas(history).in_quotient(dividend, divisor);
}

bool can_fail(const History& history, const Match& match) { return Formulas(history).can_fail(match); }

}  // namespace culprit::probes::unstable_formula
