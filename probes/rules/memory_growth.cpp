// Each step leaves tensors or a graph behind.
#include "probes/core/cuts.h"
#include "probes/core/epochs.h"
#include "probes/core/leaks.h"
#include "probes/core/rule.h"

namespace culprit::probes::memory_growth {
namespace {

struct Evidence : LeakEvidence {
  std::optional<std::int64_t> bytes_per_step, steps;
  bool grows_if_detached = false;

  void fields(auto&& field) {
    LeakEvidence::fields(field);
    field("bytes_per_step", bytes_per_step, "In tensors. The nodes of a graph take host memory besides");
    field("steps", steps, "For how many steps it has been seen to grow");
    field("grows_if_detached", grows_if_detached,
          "The kept tensors take more than their graphs hold besides");
  }
  Severity severity() const { return Severity::Warning; }
  bool yields_to(const Rival& other) const {
    return other.rule == "out-of-memory" || other.rule == "graph-reuse" || other.rule == "inplace-conflict";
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
    if (!begins_training(event)) return;
    has_optimizer_ = has_updated_ = true;
    steps_ = 0;
    next_count_ = kFirstCount;
    growths_.clear();
    emptied_.clear();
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
    std::int64_t first_step = 0, first_bytes = 0, bytes = 0;
    WriteId oldest = kNoWrite;  ///< Of its tensors, if it has several.
    int counts = 0;
    bool was_searched = false;
  };

  /// The history's time that many steps ago.
  WriteId mark(std::size_t steps_ago) const { return marks_[(steps_ - steps_ago) % marks_.size()]; }
  WriteId oldest_mark() const { return mark(marks_.size() - 1); }

  /// As `all = torch.cat([all, new])` does.
  bool extends_itself(const Allocation& tensor) const {
    const Write* write = history.at(tensor.write);
    if (write == nullptr || !write->has(kJoins)) return false;
    return std::ranges::any_of(history.sources_of(*write), [&](WriteId id) {
      const Write* part = history.at(id);
      return part != nullptr && part->site.line == write->site.line && part->site.tick < write->site.tick;
    });
  }

  /// The step's own tensors may be more each time too, as with ever longer episodes.
  std::vector<Allocation> left_behind() {
    std::vector<Allocation> allocations = host.allocations();
    std::erase_if(allocations, [&](const Allocation& each) {
      // A cache of the data, or a buffer of experience, is the program's to fill.
      const bool is_data =
          each.site.has(kFetching) || (each.site.op != nullptr && each.site.op->has(kImports));
      return is_data || (each.write >= mark(1)) != extends_itself(each);
    });
    return allocations;
  }

  static WriteId oldest_in(const Pile& pile) {
    return std::ranges::min(pile.tensors, {}, &Allocation::write)->write;
  }

  /// A list that is emptied in each epoch may well be longer at three counts in a row.
  void note_emptied(const std::map<Handle, Pile>& piles) {
    for (const auto& [line, growth] : growths_) {
      const auto pile = piles.find(line);
      if (growth.oldest != kNoWrite && (pile == piles.end() || oldest_in(pile->second) != growth.oldest))
        emptied_.insert(line);
    }
  }

  void count() {
    const std::vector<Allocation> allocations = left_behind();
    const std::map<Handle, Pile> piles = piles_of(allocations);
    note_emptied(piles);
    std::map<Handle, Growth> growths;
    std::vector<const Pile*> growing;
    Evidence evidence{{}, 0, 0};
    for (const auto& [line, pile] : piles) {
      if (emptied_.contains(line)) continue;
      const auto known = growths_.find(line);
      const bool has_grown = known != growths_.end() && pile.bytes > known->second.bytes;
      Growth& growth = growths[line] = has_grown ? known->second : Growth{steps_, pile.bytes};
      growth.bytes = pile.bytes;
      if (pile.tensors.size() > 3) growth.oldest = oldest_in(pile);
      if (++growth.counts < 3 ||
          (std::ssize(pile.tensors) < growth.counts && !extends_itself(*pile.tensors[0])))
        continue;
      growing.push_back(&pile);
      *evidence.bytes_per_step += (pile.bytes - growth.first_bytes) / (steps_ - growth.first_step);
      evidence.steps = std::max(*evidence.steps, steps_ - growth.first_step);
    }
    growths_ = std::move(growths);
    if (steps_ >= kFirstVerdict && !check_chain(kLongChain, evidence)) check_piles(growing, evidence);
  }

  bool check_chain(std::int64_t least, Evidence evidence) {
    const auto is_current = [&](const GraphChain& chain) {
      return !chain.heads.empty() && chain.heads.back() >= mark(1);
    };
    if (!is_current(longest_chain(history, oldest_mark(), Links::BetweenSteps))) return false;
    const GraphChain chain = longest_chain(history, 0, Links::BetweenSteps);
    if (!is_current(chain) || (chain.links < least && !chain.is_older_than_history)) return false;
    evidence.holds = Holding::GraphChain;
    evidence.holder = holder_of(host, chain, host.allocations()).value_or("");
    evidence.steps = std::max(evidence.steps.value_or(0), chain.links);
    report({chain.site, chain.site}, evidence);
    has_reported_ = true;
    return true;
  }

  /// A loop that keeps `loss.detach()` is spared the search for what keeps it.
  bool may_hold_graphs(const Pile& pile) const {
    if (!std::ranges::max(pile.tensors, {}, &Allocation::write)->had_graph) return false;
    const std::map<WriteId, const Write*> detaches = detaches_since(history, oldest_mark());
    return std::ranges::none_of(pile.tensors,
                                [&](const Allocation* each) { return detaches.contains(each->write); });
  }

  /// Whether each of the last steps has added to it, which a snapshot for each epoch does not.
  bool grows_steadily(const Pile& pile) const {
    for (std::size_t ago = 1; ago + 1 < marks_.size(); ++ago) {
      const auto is_of_step = [&](const Allocation* each) {
        return each->write >= mark(ago + 1) && each->write < mark(ago);
      };
      if (std::ranges::none_of(pile.tensors, is_of_step)) return extends_itself(*pile.tensors[0]);
    }
    return true;
  }

  /// Whether the last steps have read what was kept before, as they read a replay buffer.
  bool are_in_use(const std::vector<const Pile*>& piles) const {
    std::set<WriteId> old;
    for (const Pile* pile : piles) {
      for (const Allocation* each : pile->tensors) old.insert(each->write);
    }
    old.erase(old.lower_bound(oldest_mark()), old.end());
    const auto reads_old = [&](const Write& write) {
      return std::ranges::any_of(history.sources_of(write), [&](WriteId id) { return old.contains(id); });
    };
    return history.first_since(mark(3), reads_old) != nullptr;
  }

  /// The program is searched once for each pile.
  void check_piles(const std::vector<const Pile*>& piles, const Evidence& evidence) {
    std::int64_t idle_bytes = 0;
    bool has_new_pile = false;
    const bool may_be_idle = *evidence.bytes_per_step >= kLeastBytesPerStep && !are_in_use(piles);
    for (const Pile* pile : piles) {
      const bool is_idle = may_be_idle && grows_steadily(*pile);
      if (is_idle) idle_bytes += pile->bytes;
      Growth& growth = growths_[pile->site.place()];
      if (!growth.was_searched && (is_idle || may_hold_graphs(*pile)))
        has_new_pile = growth.was_searched = true;
    }
    if (has_new_pile) find_keeper(piles, evidence);
    if (idle_bytes < kLeastBytesPerStep * *evidence.steps / 2 || idle_bytes == 0) piling_up_.reset();
    if (!piling_up_ || has_reported_) return;
    piling_up_->evidence["steps"] = *evidence.steps;
    has_reported_ = idle_bytes >= kAlarmingBytes;
    if (has_reported_) report(*piling_up_);
  }

  /// Whether detached copies of what it keeps would still be a leak, and most of this one.
  static bool is_most_of(const std::vector<const Pile*>& piles, const Keeper& keeper) {
    std::int64_t total = 0;
    for (const Pile* pile : piles) total += pile->bytes;
    const std::int64_t own = keeper.container.bytes;
    return 2 * own > total && own >= kLeastBytesPerStep * std::ssize(keeper.pile->tensors);
  }

  void find_keeper(const std::vector<const Pile*>& piles, Evidence evidence) {
    const std::optional<Keeper> keeper = keeper_of(host, piles);
    if (keeper && keeper->container.is_bounded) return;
    const Pile& pile = keeper ? *keeper->pile : *std::ranges::max(piles, {}, &Pile::bytes);
    Path path{pile.site.at_time_of(backward_), pile.site.at_time_of(backward_)};
    if (keeper) {
      evidence.holds = keeper->container.holds_graphs ? Holding::Graphs : Holding::Tensors;
      evidence.holder = keeper->container.name;
      evidence.grows_if_detached = keeper->container.holds_graphs && is_most_of(piles, *keeper);
      path.cause = host.filled_at(evidence.holder, pile.site).value_or(pile.site).at_time_of(backward_);
    }
    has_reported_ = evidence.holds == Holding::Graphs;
    if (has_reported_) return report(path, evidence);
    piling_up_ = incident(path, write_evidence(evidence));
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
  std::set<Handle> emptied_;          ///< The lines whose results the program has been seen to let go of.
  std::optional<Incident> piling_up_;
};

Wording explain(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  Wording wording{.message = "memory grows with every step: " + evidence.text("something"),
                  .cause_label = evidence.holds == Holding::GraphChain ? "this takes up the last step's graph"
                                 : same_stretch(cause, symptom)        ? "the results of this pile up"
                                                                       : "they are kept here",
                  .symptom_label = "the results of this pile up"};
  if (same_stretch(cause, symptom)) wording.symptom_label = wording.cause_label;
  if (evidence.bytes_per_step > 0) {
    wording.note(phrase("tensors take {} more after each step", bytes_text(evidence.bytes_per_step)) +
                 phrase(", as seen over {} steps", evidence.steps));
  }
  if (evidence.grows_if_detached) {
    wording.note("the kept tensors themselves take most of that, so it would grow after a detach() too");
    wording.advise(
        "keep less, and that detached: a statistic, a running sum, or the latest few in a deque with a "
        "maxlen");
    return wording;
  }
  if (evidence.holds == Holding::GraphChain || evidence.holds == Holding::Graphs)
    wording.note(
        "a graph keeps its nodes, and the activations of every part that no backward() went through");
  if (!evidence.holds)
    wording.note("no variable leads to them, so a closure, a cache or an extension may hold them");
  evidence.advise(wording);
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("memory-growth");

}  // namespace culprit::probes::memory_growth
