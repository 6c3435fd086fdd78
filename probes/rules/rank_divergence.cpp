// The copies of a model on different ranks should be equal, and are not.
#include "probes/core/parting.h"
#include "probes/core/rule.h"

namespace culprit::probes::rank_divergence {
namespace {

/// Of a parameter's norm. Machines of two kinds may round a sum differently.
constexpr double kTolerance = 1e-6;
/// The rounds for which copies may differ in a job that goes on, since an averaging may be yet to come.
constexpr std::int64_t kPatience = 16, kPatienceWhenBypassed = 128, kPatienceWithLocalSteps = 2048;
/// Each look reads the details of another rank.
constexpr int kMostLooks = 4;

enum class Reason : std::uint8_t {
  Bypassed,
  NoSync,
  Spent,
  Checkpoint,
  NotWrapped,
  WriteOnOneRank,
  UpdateSkipped,
  Noise,
  Rate,
  Start,
  Unknown
};
constexpr Names names_of(Reason /*reason*/) {
  return {"bypassed",       "no-sync", "spent", "checkpoint", "not-wrapped", "write-on-one-rank",
          "update-skipped", "noise",   "rate",  "start",      "unknown"};
}

struct Evidence {
  std::optional<Reason> reason;
  std::string parameter;
  std::optional<std::int64_t> parameters, step, equal_at;
  std::vector<std::int64_t> differing;
  std::vector<double> norms, rates;

  void fields(auto&& field) {
    field("reason", reason, "Why they differ; the rule's page explains each");
    field("parameter", parameter, "The first parameter that differs");
    field("parameters", parameters, "How many differ");
    field("step", step, "The first of the sampled steps in which they do");
    field("equal_at", equal_at, "The last of those in which none did");
    field("differing", differing, "The ranks whose copies differ from the most common one");
    field("norms", norms, "That parameter's norm in the most common copy, and on the first of those ranks");
    field("rates", rates, "The learning rates of those two");
  }
  Severity severity() const { return Severity::Error; }

  static std::optional<Incident> compare(std::span<const Group> groups);
};

using Checksum = ReplicaLog::Checksum;

const Checksum* at_moment_of(const Checksum& checksum, const Copy& copy) {
  const auto found = std::ranges::find_if(copy.replica->checksums, [&](const Checksum& own) {
    return own.collectives == checksum.collectives && own.local_updates == checksum.local_updates;
  });
  return found != copy.replica->checksums.end() ? &*found : nullptr;
}

/// The moments at which two copies were both sampled, since they were last equal.
struct Drift {
  std::vector<std::array<const Checksum*, 2>> moments;
  std::optional<std::int64_t> equal_at;

  Drift(const Copy& one, const Copy& other) {
    for (const Checksum& own : one.replica->checksums) {
      const Checksum* theirs = at_moment_of(own, other);
      if (theirs != nullptr) moments.push_back({&own, theirs});
      if (theirs == nullptr || theirs->digest != own.digest) continue;
      moments.clear();
      equal_at = own.step;
    }
  }
};

class Pair {
 public:
  Pair(const Copy& usual, const Copy& odd)
      : copies_{usual, odd}, facts_{usual.details(), odd.details()}, drift_(usual, odd) {}

  std::optional<Incident> judge(std::vector<std::int64_t> differing) const {
    if (differences(drift_.moments.size() - 1, kTolerance).empty() || may_be_meant()) return std::nullopt;
    // The first difference may be one of rounding, and then says nothing of where the fault is.
    std::size_t moment = 0;
    while (differences(moment, kTolerance).empty()) ++moment;
    const std::vector<std::size_t> places = differences(moment, 0);
    const auto is_unwrapped = [&](std::size_t place) { return !parameter(place).is_reduced; };
    const auto unwrapped = std::ranges::find_if(places, is_unwrapped);
    const std::size_t place =
        unwrapped != places.end() ? *unwrapped : differences(moment, kTolerance).front();

    Evidence evidence{.parameter = parameter(place).name,
                      .parameters = std::ssize(places),
                      .step = drift_.moments.front()[0]->step,
                      .equal_at = drift_.equal_at,
                      .differing = std::move(differing),
                      .norms = {norms(moment, 0)[place], norms(moment, 1)[place]}};
    Incident incident{"rank-divergence", {}, facts_[0].updated_at.value_or(facts_[0].made_at)};
    incident.symptom.step = evidence.step;
    evidence.reason = find_cause(parameter(place), *drift_.moments[moment][0], incident);
    if (evidence.reason == Reason::Rate) evidence.rates = unequal_rates();
    incident.evidence = write_evidence(std::move(evidence));
    return incident;
  }

 private:
  std::span<const double> norms(std::size_t moment, int side) const {
    const auto found = std::ranges::find(facts_[side].norms, drift_.moments[moment][side]->round,
                                         &RankDetails::Norms::round);
    return found != facts_[side].norms.end() ? std::span(found->values) : std::span<const double>();
  }

  ReplicaFacts::Parameter parameter(std::size_t place) const {
    return place < facts_[0].parameters.size() ? facts_[0].parameters[place] : ReplicaFacts::Parameter();
  }

  /// What is not finite is another rule's.
  std::vector<std::size_t> differences(std::size_t moment, double tolerance) const {
    const std::span one = norms(moment, 0), other = norms(moment, 1);
    std::vector<std::size_t> places;
    for (std::size_t i = 0; i < std::min(one.size(), other.size()); ++i) {
      if (std::abs(one[i] - other[i]) > tolerance * std::max(one[i], other[i])) places.push_back(i);
    }
    return places;
  }

  int unreduced_side() const { return facts_[1].unreduced && !facts_[0].unreduced ? 1 : 0; }

  /// Local SGD lets the copies drift, and averages them from time to time.
  bool may_be_meant() const {
    const std::optional<Unreduced> unreduced = facts_[unreduced_side()].unreduced;
    if (unreduced && copies_[0].replica->averagings + copies_[1].replica->averagings > 0) return true;
    const bool is_asked_for = unreduced == Unreduced::NoSync || unreduced == Unreduced::Spent;
    const auto is_over = [&](const Copy& copy) {
      return is_asked_for ? std::ranges::any_of(copy.log->groups, &GroupLog::was_left) && copy.log->has_ended
                          : copy.log->has_ended;
    };
    const std::int64_t patience = is_asked_for ? kPatienceWithLocalSteps
                                  : unreduced  ? kPatienceWhenBypassed
                                               : kPatience;
    return !std::ranges::all_of(copies_, is_over) &&
           drift_.moments.back()[0]->round - drift_.moments.front()[0]->round < patience;
  }

  std::vector<double> unequal_rates() const {
    for (const auto& [one, other] : drift_.moments) {
      if (one->rate < other->rate || one->rate > other->rate) return {one->rate, other->rate};
    }
    return {};
  }

  /// The first line that wrote weights or gradients on one rank, in a round in which it did not on the other.
  std::optional<Reason> find_write(const Checksum& by, Incident& incident) const {
    std::optional<Reason> reason;
    std::pair<bool, std::int64_t> least_doubt;
    for (const int side : {0, 1}) {
      const RankDetails& own = copies_[side].log->details();
      const Ways ways(own, copies_[1 - side].log->details());
      for (const RankDetails::Visited& waypoint : own.waypoints) {
        const Visits &mine = waypoint.visits, &theirs = ways.other_visits(waypoint);
        if (!mine.writes_weights || mine.first_round > by.round || waypoint.stack.empty()) continue;
        const bool is_missed = theirs.rounds_missed() > mine.rounds_missed() ||
                               theirs.first_round > mine.first_round ||
                               theirs.last_round + 1 < std::min(mine.last_round, by.round);
        const std::pair doubt(theirs.count > 0 && !is_missed, mine.first_round);
        if ((doubt.first && !mine.writes_noise) || (reason && least_doubt <= doubt)) continue;
        least_doubt = doubt;
        reason = theirs.count == 0 ? Reason::WriteOnOneRank
                 : is_missed       ? Reason::UpdateSkipped
                                   : Reason::Noise;
        blame(waypoint, doubt.first ? std::nullopt : ways.parting_before(waypoint), *reason, side, incident);
      }
    }
    return reason;
  }

  void blame(const RankDetails::Visited& write, const std::optional<Parting>& parting, Reason reason,
             int side, Incident& incident) const {
    incident.cause = write.stack.back();
    incident.chain.clear();
    if (reason == Reason::UpdateSkipped) {
      if (parting)
        incident.chain = {labelled(std::exchange(incident.cause, parting->site), "this does not run then")};
      incident.cause.rank = copies_[1 - side].log->rank;
      return;
    }
    incident.cause.step = write.visits.first_step;
    if (reason == Reason::WriteOnOneRank) incident.cause.rank = copies_[side].log->rank;
    if (parting) incident.chain = {labelled(parting->site, "the ranks part here")};
  }

  Reason find_cause(const ReplicaFacts::Parameter& first, const Checksum& by, Incident& incident) const {
    const ReplicaFacts& facts = facts_[0];
    if (!first.is_reduced) {
      incident.cause = first.made_at.value_or(facts.made_at);
      if (first.made_at)
        incident.chain = {
            labelled(facts.made_at, "this reduces only the parameters that it finds in training")};
      return Reason::NotWrapped;
    }
    if (const ReplicaFacts& local = facts_[unreduced_side()];
        local.unreduced && local.unreduced_at && local.unreduced_at->step <= by.step) {
      incident.cause = *local.unreduced_at;
      constexpr Reason kReasons[] = {Reason::Bypassed, Reason::NoSync, Reason::Spent, Reason::Checkpoint};
      return kReasons[static_cast<int>(*local.unreduced)];
    }
    if (!facts.is_wrapped && !drift_.equal_at) {
      incident.cause = first.made_at.value_or(facts.made_at);
      return Reason::Start;
    }
    if (const std::optional<Reason> reason = find_write(by, incident)) return *reason;
    incident.cause = incident.symptom;
    const std::vector<double> rates = unequal_rates();
    if (rates.empty()) return Reason::Unknown;
    incident.cause = facts.rate_set_at.value_or(facts_[1].rate_set_at.value_or(incident.symptom));
    return Reason::Rate;
  }

  std::array<Copy, 2> copies_;
  std::array<RankDetails::Replica, 2> facts_;
  Drift drift_;
};

/// The first rank's, unless that is the one that stands apart.
const Copy& usual_among(const std::vector<Copy>& copies) {
  const auto differs = [&](std::size_t one, std::size_t other) {
    return !Drift(copies[one], copies[other]).moments.empty();
  };
  return copies.size() > 2 && differs(0, 1) && !differs(1, 2) ? copies[1] : copies[0];
}

std::optional<Incident> Evidence::compare(std::span<const Group> groups) {
  for (const std::vector<Copy>& copies : replicas_among(groups)) {
    const Copy& usual = usual_among(copies);
    std::vector<const Copy*> odd;
    std::vector<std::int64_t> ranks;
    for (const Copy& copy : copies) {
      if (Drift(usual, copy).moments.empty()) continue;
      odd.push_back(&copy);
      ranks.push_back(copy.log->rank);
    }
    for (const Copy* copy : std::span(odd).first(std::min<std::size_t>(odd.size(), kMostLooks))) {
      if (std::optional<Incident> incident = Pair(usual, *copy).judge(ranks)) return incident;
    }
  }
  return std::nullopt;
}

void explain_reason(const Fault<Evidence>& fault, Wording& wording) {
  const std::string rank = first_of({phrase("rank {}", fault.cause.rank), "one rank"});
  switch (fault.evidence.reason.value_or(Reason::Unknown)) {
    case Reason::Bypassed:
      wording.cause_label =
          "this runs the model without its DistributedDataParallel, so no gradient is averaged";
      wording.advise("call the wrapper itself, and have its forward() do what this method does",
                     {change::CallWrapper{}});
      return;
    case Reason::NoSync:
      wording.cause_label = "the weights are updated from gradients that this keeps from being averaged";
      wording.advise("run the forward and the backward of a step's last batch outside no_sync()",
                     {change::DropNoSync{}});
      wording.advise("for local SGD, average the parameters every few steps");
      return;
    case Reason::Spent:
      wording.cause_label = "the gradients of this are not averaged over all ranks";
      wording.note("DistributedDataParallel reduces once for each of its forwards");
      wording.advise("add the losses up, and call backward() once", {change::SumLosses{}});
      return;
    case Reason::Checkpoint:
      wording.cause_label = "this reentrant checkpoint adds to gradients that have been averaged already";
      wording.advise("pass use_reentrant=False to the checkpoint", {change::NonReentrant{}});
      return;
    case Reason::NotWrapped:
      wording.cause_label =
          "it began to learn after the model was wrapped, so its gradient is never averaged";
      wording.advise("add or unfreeze it before wrapping the model, or wrap the model again afterwards",
                     {change::WrapAgain{}});
      return;
    case Reason::WriteOnOneRank:
      wording.cause_label = "this writes weights or gradients on " + rank + ", and not on all";
      wording.advise("run it on every rank, or broadcast the parameters after it",
                     {change::RunOnEveryRank{}, change::BroadcastWeights{}});
      return;
    case Reason::UpdateSkipped:
      wording.cause_label = rank + " leaves out a write here that another makes";
      wording.advise("decide for all ranks at once: all_reduce the condition, and branch on the result",
                     {change::RunOnEveryRank{}, change::DecideTogether{}});
      return;
    case Reason::Noise:
      wording.cause_label = "each rank writes random numbers of its own here";
      wording.advise("draw them from a generator that has one seed on all ranks, or broadcast the result",
                     {change::BroadcastWeights{}});
      return;
    case Reason::Rate:
      wording.cause_label = "the ranks get different learning rates";
      wording.note(phrase("the rates are {}", listing(fault.evidence.rates)));
      wording.advise("step the schedule on every rank, and all_reduce any metric that it is given",
                     {change::RunOnEveryRank{}, change::AverageMetric{}});
      return;
    case Reason::Start:
      wording.cause_label = "each rank starts from weights of its own";
      wording.advise(
          "broadcast the parameters from one rank before training, or seed all ranks alike for this",
          {change::BroadcastWeights{}});
      return;
    case Reason::Unknown:
      wording.note(
          "the trail breaks here: every rank ran the same lines, with averaged gradients and one rate");
      wording.advise(
          "look for a write whose values differ between ranks, and for optimizer state that only some have "
          "loaded");
  }
}

Wording explain(const Fault<Evidence>& fault) {
  const Evidence& evidence = fault.evidence;
  Wording wording{.message = "the ranks train different models: " +
                             first_of({quoted_tensor(evidence.parameter), "a parameter"}) + " differs" +
                             phrase(" on {}", ranks_text(evidence.differing)),
                  .symptom_label = "each rank updates its own copy"};
  wording.note(first_of(
      {phrase("the copies were equal in step {}, and differ in step {}", evidence.equal_at, evidence.step),
       phrase("the copies differ from step {} on", evidence.step)}));
  if (evidence.parameters > 1) wording.note(phrase("{} parameters differ", evidence.parameters));
  explain_reason(fault, wording);
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, explain>("rank-divergence", {});

}  // namespace culprit::probes::rank_divergence
