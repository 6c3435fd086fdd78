// Each step leaves tensors or a graph behind.
#include "probes/core/epochs.h"
#include "probes/core/cuts.h"
#include "probes/core/leaks.h"
#include "probes/core/rule.h"

namespace culprit::probes::memory_growth {
namespace {

struct Evidence : LeakEvidence {
  std::optional<std::int64_t> bytes_per_step, steps;

  void fields(auto&& field) {
    LeakEvidence::fields(field);
    field("bytes_per_step", bytes_per_step, "In tensors. The nodes of a graph take host memory besides");
    field("steps", steps, "For how many steps it has been seen to grow");
  }
  Severity severity() const { return Severity::Warning; }
  static bool yields(const Incident& own, const Incident& other) {
    const bool meets_old_graph = other.rule == "graph-reuse" || other.rule == "inplace-conflict";
    return other.rule == "out-of-memory" || (meets_old_graph && share_a_line(own, other));
  }
};

/// Live tensors are counted after 8, 16 and 32 steps, and then ever less often.
constexpr std::int64_t kFirstCount = 8, kFirstVerdict = 32;
/// A running value that is reset now and then has fewer links than this.
constexpr std::int64_t kLongChain = 24;
/// Plain tensors may be filling a buffer that has a limit. They are a leak if they take this much for each
/// step and still grow at the end of a run that long, or once they have come to the size below.
constexpr std::int64_t kLeastBytesPerStep = 1024, kLeastSteps = 64, kAlarmingBytes = 1 << 30;

class Listener : public Detector {
 public:
  using Detector::Detector;

  void on(const PassBegan& event) { epochs_.on(event); }
  void on(const BatchLoaded& event) { epochs_.on(event); }
  void on(const OptimizerStep& /*step*/) { has_updated_ = true; }

  void on(const ParametersAssigned& event) {
    if (!event.is_new) return;
    has_optimizer_ = true;
    steps_ = 0;
    next_count_ = kFirstCount;
    growths_.clear();
  }

  void on(const Backward& backward) {
    epochs_.on(backward);
    if (has_optimizer_ && !std::exchange(has_updated_, false)) return;
    backward_ = backward.site;
    marks_[++steps_ % marks_.size()] = history.now();
    if (steps_ < next_count_ || has_reported_ || has_found_error()) return;
    next_count_ += steps_ < kFirstVerdict ? steps_ : steps_ / 4;
    count();
  }

  void on(const End& end) {
    if (end.died || has_reported_) return;
    if (!end.is_whole) return look_at_excerpt(end);
    // Within its only epoch, a run may gather what it needs at the end.
    if (piling_up_ && steps_ >= kLeastSteps && epochs_.begun() != 1) report(*piling_up_);
  }

 private:
  /// A pile that has grown at each count since one.
  struct Growth {
    std::int64_t first_step = 0, first_bytes = 0;
    std::int64_t first_tensors = 0, tensors = 0;
    int counts = 0;
    bool is_explained = false;
  };

  void count() {
    const std::vector<Allocation> allocations = host.allocations();
    const std::map<Handle, Pile> piles = piles_of(allocations);
    std::map<Handle, Growth> growths;
    std::vector<const Pile*> growing;
    Evidence evidence{{}, 0, 0};
    for (const auto& [line, pile] : piles) {
      const auto known = growths_.find(line);
      const bool has_grown = known != growths_.end() && std::ssize(pile.tensors) > known->second.tensors;
      Growth& growth = growths[line] = has_grown ? known->second : Growth{steps_, pile.bytes, std::ssize(pile.tensors)};
      growth.tensors = std::ssize(pile.tensors);
      const std::int64_t steps = steps_ - growth.first_step;
      // A cache of the data, or a buffer of experience, is the program's to fill.
      const bool is_data = pile.site.has(kFetching) || (pile.site.op != nullptr && pile.site.op->has(kImports));
      if (++growth.counts < 3 || is_data || 16 * (growth.tensors - growth.first_tensors) < steps) continue;
      growing.push_back(&pile);
      *evidence.bytes_per_step += (pile.bytes - growth.first_bytes) / steps;
      evidence.steps = std::max(*evidence.steps, steps);
    }
    growths_ = std::move(growths);
    if (steps_ >= kFirstVerdict && !check_chain(kLongChain, evidence)) check_piles(growing, evidence);
  }

  bool check_chain(std::int64_t least, Evidence evidence) {
    const WriteId oldest_mark = marks_[(steps_ + 1) % marks_.size()];
    const GraphChain recent = longest_chain(history, oldest_mark, Links::BetweenSteps);
    if (recent.head < marks_[(steps_ - 1) % marks_.size()]) return false;
    const GraphChain chain = longest_chain(history, 0, Links::BetweenSteps);
    if (chain.head != recent.head || (chain.links < least && !chain.is_older_than_history)) return false;
    evidence.holds = Holding::GraphChain;
    evidence.holder = host.tensor_name(chain.storage);
    evidence.steps = std::max(evidence.steps.value_or(0), chain.links);
    report({chain.site, chain.site}, evidence);
    return has_reported_ = true;
  }

  /// A loop that keeps `loss.detach()` is spared the search for what keeps it.
  bool may_hold_graphs(const Pile& pile) const {
    const Allocation* latest = std::ranges::max(pile.tensors, {}, &Allocation::write);
    if (!latest->had_graph) return false;
    const std::map<WriteId, const Write*> detaches = detaches_since(history, marks_[(steps_ + 1) % marks_.size()]);
    return std::ranges::none_of(pile.tensors, [&](const Allocation* each) { return detaches.contains(each->write); });
  }

  void check_piles(const std::vector<const Pile*>& piles, Evidence evidence) {
    const bool is_large = *evidence.bytes_per_step >= kLeastBytesPerStep;
    if (!is_large) piling_up_.reset();
    bool is_news = false;
    std::int64_t bytes = 0;
    for (const Pile* pile : piles) {
      bytes += pile->bytes;
      Growth& growth = growths_[pile->site.line != nullptr ? pile->site.line : pile->site.library];
      is_news |= !growth.is_explained && (is_large || may_hold_graphs(*pile));
      growth.is_explained |= is_news;
    }
    if (is_news) find_keeper(piles, evidence);
    if (!piling_up_ || has_reported_) return;
    piling_up_->evidence["steps"] = *evidence.steps;
    if (bytes < kAlarmingBytes) return;
    has_reported_ = true;
    report(*piling_up_);
  }

  void find_keeper(const std::vector<const Pile*>& piles, Evidence evidence) {
    const std::optional<Keeper> keeper = keeper_of(host, piles);
    if (keeper && keeper->container.is_bounded) return;
    const CallSite made_at = (keeper ? keeper->pile : std::ranges::max(piles, {}, &Pile::bytes))->site.at_time_of(backward_);
    Path path{made_at, made_at};
    if (keeper) {
      evidence.holds = keeper->container.holds_graphs ? Holding::Graphs : Holding::Tensors;
      evidence.holder = keeper->container.name;
      path.cause = host.filled_at(evidence.holder, made_at).value_or(made_at).at_time_of(backward_);
    }
    if (evidence.holds == Holding::Graphs) {
      has_reported_ = true;
      report(path, evidence);
    } else if (evidence.bytes_per_step >= kLeastBytesPerStep) {
      piling_up_ = incident(path, write_evidence(evidence));
    }
  }

  /// Of a few steps from several epochs, each has added to what no code that is left could let go of.
  void look_at_excerpt(const End& end) {
    const bool is_long = epochs_.batches().value_or(0) * epochs_.planned().value_or(0) >= kFirstVerdict;
    if (!end.saw_all_code || !is_long || epochs_.begun() < 2 || steps_ < std::ssize(marks_)) return;
    if (check_chain(steps_ - 1, {})) return;
    const std::vector<Allocation> allocations = host.allocations();
    const std::map<Handle, Pile> piles = piles_of(allocations);
    std::vector<const Pile*> kept;
    for (const auto& [line, pile] : piles) {
      if (std::ssize(pile.tensors) >= steps_) kept.push_back(&pile);
    }
    if (!kept.empty()) find_keeper(kept, {{}, std::nullopt, steps_});
  }

  Epochs epochs_;
  bool has_optimizer_ = false, has_updated_ = false, has_reported_ = false;
  std::int64_t steps_ = 0, next_count_ = kFirstCount;
  std::array<WriteId, 6> marks_{};  ///< The history's time in each of the last steps.
  CallSite backward_;
  std::map<Handle, Growth> growths_;  ///< By line.
  std::optional<Incident> piling_up_;
};

Wording explain(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  Wording wording{.message = "memory grows with every step: " + evidence.text(),
                  .cause_label = evidence.holds == Holding::GraphChain ? "this takes up the last step's graph"
                                 : same_stretch(cause, symptom)        ? "the results of this pile up"
                                                                       : "they are kept here",
                  .symptom_label = "the results of this pile up"};
  if (evidence.bytes_per_step > 0) {
    wording.note(phrase("tensors take {} more after each step", bytes_text(evidence.bytes_per_step)) +
                 phrase(", as seen over {} steps", evidence.steps));
  }
  if (evidence.holds == Holding::GraphChain || evidence.holds == Holding::Graphs)
    wording.note("a graph keeps its nodes, and the activations of every part that no backward() went through");
  if (!evidence.holds) wording.note("no variable leads to them, so a closure, a cache or an extension may hold them");
  evidence.advise(wording);
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("memory-growth");

}  // namespace culprit::probes::memory_growth
