// Probabilities go into a loss that wants raw scores, or either goes into one that wants logarithms.
#include "probes/core/rule.h"

namespace culprit::probes::double_softmax {
namespace {

struct Evidence {
  bool wants_logs = false;
  std::optional<bool> raw;

  void fields(auto&& field) {
    field("wants_logs", wants_logs, "The loss takes log-probabilities, and not raw scores");
    field("raw", raw, "It is given the raw scores of a layer, with no softmax at all");
  }
  Severity severity() const { return Severity::Warning; }
};

/// Scores that are this close together cannot be confident. A larger factor is a deliberate temperature.
constexpr double kNarrow = 2;
constexpr int kMostWritesFollowed = 64;

/// Values that lie within `width` of each other, because `maker` made probabilities of them.
struct Spread {
  double width = 0;
  const Write* maker = nullptr;
};

class SpreadSearch {
 public:
  explicit SpreadSearch(const History& history) : history_(history) {}

  /// Unset if the values may be anything.
  std::optional<Spread> spread_of(WriteId id) {
    const Write* write = history_.at(id);
    if (write == nullptr || ++followed_ > kMostWritesFollowed) return std::nullopt;
    if (write->elements == 1 || (write->has(kFills) && write->change == Change::Made)) return Spread{};
    const std::optional<Spread> written = spread_from_op(*write);
    if (write->change != Change::PartlyWritten) return written;
    return wider(written, spread_of(write->previous));
  }

 private:
  std::optional<Spread> spread_from_op(const Write& write) {
    std::vector<WriteId> sources = history_.sources_of(write);
    std::erase_if(sources,
                  [&](WriteId source) { return history_.at(source) && !history_.at(source)->is_floating; });
    if (makes_probabilities(write, sources)) return Spread{1, &write};
    if (sources.empty() || !write.has(kSelects | kStaysInRange | kCopies | kAdds | kMultiplies | kDivides)) {
      return std::nullopt;
    }
    std::optional<Spread> spread = spread_of(sources[0]);
    if (!spread || write.has(kSelects | kStaysInRange)) return spread;
    if (write.has(kMultiplies | kDivides)) {
      if (std::isnan(write.scalar)) return std::nullopt;
      spread->width *= std::abs(write.has(kDivides) ? 1 / write.scalar : write.scalar);
      return spread;
    }
    for (std::size_t i = 1; spread && i < sources.size(); ++i) {
      const std::optional<Spread> other = spread_of(sources[i]);
      const double sum = spread->width + other.value_or(Spread()).width;
      spread = wider(spread, other);
      if (spread && write.has(kAdds)) spread->width = sum;
    }
    return spread;
  }

  /// Also where it is written out, as `log_softmax(z).exp()` or `e / e.sum()`.
  bool makes_probabilities(const Write& write, const std::vector<WriteId>& sources) const {
    if (write.has(kSoftmax | kSigmoid)) return true;
    const Write* first = sources.empty() ? nullptr : history_.at(sources[0]);
    if (write.op == nullptr || first == nullptr || first->op == nullptr) return false;
    if (write.op->domain == Domain::Exponent) return first->has(kLogSoftmax);
    const Write* divisor = write.has(kDivides) && sources.size() == 2 ? history_.at(sources[1]) : nullptr;
    return divisor != nullptr && divisor->has(kSums) && first->op->domain == Domain::Exponent;
  }

  static std::optional<Spread> wider(const std::optional<Spread>& one, const std::optional<Spread>& other) {
    if (!one || !other) return std::nullopt;
    return one->width >= other->width ? one : other;
  }

  const History& history_;
  int followed_ = 0;
};

class Listener : public Detector {
 public:
  using Detector::Detector;
  static constexpr Traits kOps = kTakesScores | kTakesLogs | kLogSumExp;

  void on(const OpCall& call) {
    if (call.operands.empty() || call.results.empty() || call.site.pass != Pass::Forward) return;
    // A distribution over classes takes the logsumexp of its logits.
    if (call.op->has(kLogSumExp) && !call.site.has(kDistribution)) return;
    const std::optional<Spread> spread = SpreadSearch(history).spread_of(call.operands[0].write());
    if (!spread || spread->maker == nullptr || spread->width > kNarrow) return;
    const Suspect suspect{{spread->maker->site, call.site}, {call.op->has(kTakesLogs)}, history.now()};
    const bool may_pick =
        call.op->has(kTakesLogs) && call.op->has(kClassLoss) && call.results[0].elements() > 1;
    if (!may_pick) return confirm(suspect);
    unreduced_ = suspect;
  }

  /// `-nll_loss(p, y, reduction="none")` is a way to pick each target's probability, as a focal loss does.
  void on(const Backward& /*backward*/) {
    const std::optional<Suspect> suspect = std::exchange(unreduced_, std::nullopt);
    if (!suspect) return;
    const Write* loss =
        history.first_since(suspect->since, [](const Write& write) { return write.has(kTakesLogs); });
    const Write* reader = loss != nullptr ? reader_of(loss->id) : nullptr;
    if (reader == nullptr) return;
    if (reader->has(kReduces)) reader = reader_of(reader->id);
    const bool turns_sign =
        reader != nullptr && reader->change != Change::Read &&
        (reader->has(kNegates) || reader->scalar < 0 || (reader->has(kAdds) && reader->scalar == 1));
    if (!turns_sign) confirm(*suspect);
  }

 private:
  struct Suspect {
    Path path;
    Evidence evidence;
    WriteId since;
  };

  /// The first.
  const Write* reader_of(WriteId id) const {
    return history.first_since(
        id, [&](const Write& write) { return std::ranges::count(history.sources_of(write), id) > 0; });
  }

  void confirm(const Suspect& suspect) {
    const CallSite& cause = suspect.path.cause;
    // A layer of a Sequential has no line of its own, and is one fault however many lines call it.
    const bool is_known = cause.has_only_callers_line() && !layers_.insert(cause.module).second;
    if (!is_known && first_time(cause)) report(suspect.path, suspect.evidence);
  }

  std::optional<Suspect> unreduced_;
  std::set<Handle> layers_;
};

/// A layer's output goes straight into nll_loss or ctc_loss, and the weights learn from that alone. With
/// other terms it may be half of a cross-entropy that is written out, and with another sign a way to pick
/// scores.
class RawScores : public Detector {
 public:
  using Detector::Detector;

  void on(const Backward& backward) {
    pending_.reset();
    if (backward.roots.size() != 1) return;
    const Write* loss = history.at(backward.roots[0].write());
    while (loss != nullptr && loss->has(kMultiplies | kDivides) && loss->graph_sources == 1 &&
           !(loss->scalar < 0))
      loss = history.source_of(*loss);
    if (loss == nullptr || !loss->has(kTakesLogs) ||
        !(loss->has(kClassLoss) || loss->op->domain == Domain::Alignment))
      return;
    const Write* scores = history.source_of(*loss);
    if (scores != nullptr && scores->has(kLinear | kConvolves))
      pending_ = {loss->site, loss->site, {{scores->site, "these are raw scores"}}};
  }

  void on(const GradientsAccumulated& event) {
    if (event.parameters.empty()) return;
    has_other_loss_ |= !pending_;
    suspect_ = pending_;
  }

  /// An attack steps only its input.
  void on(const OptimizerStep& step) {
    const std::optional<Path> suspect = std::exchange(suspect_, std::nullopt);
    if (!std::exchange(has_other_loss_, false) && suspect && step.parameters.size() > 1 &&
        first_time(suspect->cause))
      report(*suspect, Evidence{true, true});
  }

 private:
  std::optional<Path> pending_, suspect_;  ///< Of the running backward pass, and of the step.
  bool has_other_loss_ = false;
};

Wording explain(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  if (evidence.raw) {
    Wording wording{.message = quoted_op(symptom, "the loss") + " takes raw scores for log-probabilities",
                    .symptom_label = "no log_softmax comes before this",
                    .notes = {"the loss then has no floor: it goes negative as the scores grow"}};
    if (!op_at(symptom).has(kClassLoss)) {
      wording.advise(
          "apply log_softmax over the classes first",
          {change::WrapOperand{"apply log_softmax to {}", change::At::Symptom, 0, "{}.log_softmax(-1)"}});
      return wording;
    }
    wording.advise("use cross_entropy, which has the log_softmax in it",
                   {change::ReplaceOp{"use cross_entropy in place of {}", change::At::Symptom,
                                      "cross_entropy", "CrossEntropyLoss"}});
    return wording;
  }
  const std::string maker = actor(cause, "a softmax");
  const std::string taker =
      op_at(symptom).has(kLogSumExp) ? "a distribution" : quoted_op(symptom, "the loss");
  Wording wording{.message = fmt::format("{} takes the output of {} for {}", taker, maker,
                                         evidence.wants_logs ? "log-probabilities" : "raw scores"),
                  .cause_label = "this makes probabilities",
                  .symptom_label = evidence.wants_logs ? "this wants their logarithms"
                                                       : "this turns its input into probabilities again"};
  if (evidence.wants_logs) {
    wording.note(
        "the loss is then not the one meant: it can be negative, and confident errors teach nothing");
    wording.advise("give the loss log-probabilities, as log_softmax makes them");
    if (!op_at(cause).has(kSoftmax)) return wording;
    wording.remedies.back().changes.emplace_back(change::ReplaceOp{
        "use log_softmax in place of {}; whatever else reads its result then gets logarithms too",
        change::At::Cause, "log_softmax", "LogSoftmax"});
    return wording;
  }
  wording.note(
      "scores between 0 and 1 can never be confident, so the loss stays high and the gradients are weak");
  wording.advise("give the loss the raw scores, and apply " + quoted_op(cause, "softmax") +
                 " only where you need probabilities");
  if (!op_at(cause).has(kSoftmax | kSigmoid)) return wording;
  wording.remedies.back().changes.emplace_back(change::RemoveOp{
      "drop " + maker + "; whatever else reads its result then gets raw scores too", change::At::Cause});
  return wording;
}

constexpr std::array kDetectors{&kDetector<Listener>, &kDetector<RawScores>};

}  // namespace

extern const Rule rule = make_rule<Evidence, explain>("double-softmax", kDetectors);

}  // namespace culprit::probes::double_softmax
