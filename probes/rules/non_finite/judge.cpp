// Decides whether a non-finite value has reached a sink and spoiled something.
//
//   Clean, Skipped --a training step meets one--> Suspect
//   Suspect --the loop looked at it, and trained on without it--> Skipped (a warning)
//   Suspect --training went on regardless, or stopped there--> Confirmed
//   Skipped --too many steps went that way--> Confirmed
//   any --it reaches state, a prediction or an assert--> Confirmed
//   Confirmed --nothing lasting is spoiled--> Clean
#include "probes/rules/non_finite/evidence.h"
#include "probes/rules/non_finite/thresholds.h"

namespace culprit::probes::non_finite {
namespace {

using Use = NonFinite::Use;
using Standing = Verdict::Standing;

enum class NanState : std::uint8_t { Clean, Suspect, Skipped, Confirmed };

class NanJudge : public Detector {
 public:
  using Detector::Detector;

  void on(const NonFinite& value) {
    if (state_ == NanState::Confirmed) return;
    if (value.use == Use::Sent) return pass_on(value);
    if (value.use == Use::Stored) return confirm(value);
    if (confirmed_.contains(value.origin)) return;
    if (value.use == Use::Final) return confirm(value);
    return value.use == Use::Overflowed ? note_overflow(value) : suspect(value);
  }

  void on(const Backward& backward) {
    follow_up();
    if (state_ == NanState::Suspect && was_inspected_ && were_gradients_cleared()) settle(true);
    ++backwards_pending_;
    latest_gradient_.reset();
    if (state_ != NanState::Suspect) return;
    is_in_gradients_ |= history.descends_from(backward.roots, suspect_.write);
  }

  void on(const GradientsAccumulated& event) {
    if (event.parameters.empty()) return;
    const Handle first = event.parameters.front();
    if (const std::optional<WriteId> gradient = gradient_of(first)) latest_gradient_ = {first, *gradient};
    if (state_ == NanState::Suspect && is_in_gradients_ && !witness_) witness_ = latest_gradient_;
  }

  void on(const WeightsUpdated& /*event*/) {
    follow_up();
    if (state_ == NanState::Suspect) settle(!is_in_gradients_);
    trained_ += std::max<std::int64_t>(std::exchange(backwards_pending_, 0), 1);
    skips_in_a_row_ = 0;
  }

  /// The host has taken the step back. What began before it, though, will spoil every later step too.
  void on(const StepAbandoned& /*event*/) {
    if (state_ == NanState::Suspect) settle(true);
    for (const auto& [origin, skips] : std::exchange(skips_, {})) warn(skips);
    overflows_ = {};
    follow_ups_ = 0;
    if (state_ != NanState::Confirmed || !is_lasting_) state_ = NanState::Clean;
  }

  void on(const End& end) {
    follow_up();
    // A loop that has never gone on after such a value may well have ended because of it.
    const bool has_stopped = !end.died && !end.ran_out_of_data && skipped_ == 0;
    if (state_ == NanState::Suspect && was_inspected_ && has_stopped)
      return confirm(suspect_, {.stopped = true});
    if (state_ == NanState::Suspect) settle(!end.died && (trained_ > 0 || skipped_ > 0));
    if (state_ == NanState::Confirmed || end.died) return;
    if (skipped_ > trained_) return confirm_stall();
    for (const auto& [origin, skips] : skips_) warn(skips);
    if (trained_ == 0 && skipped_ == 0 && overflows_.count >= kMostOverflowsAtStart) warn(overflows_);
  }

 private:
  /// The steps that were left out because of one origin.
  struct Skips {
    NonFinite first;
    std::int64_t count = 0;
    std::optional<double> loss_scale;

    void add(const NonFinite& value) {
      if (count++ == 0) first = value;
      if (value.use == Use::Overflowed) loss_scale = value.loss_scale;
    }
    Evidence evidence() const {
      return {.loss_scale = loss_scale, .poisoned = {{}}, .skipped = true, .skipped_steps = count};
    }
  };

  struct Gradient {
    Handle parameter;
    WriteId write;
  };

  Incident conclude(const NonFinite& value, Evidence evidence) {
    const Path path = find_cause(value.trace(), evidence);
    return incident(path, write_evidence(std::move(evidence)));
  }

  void tell(Standing standing, const std::string& key, const NonFinite& value, const Evidence& evidence) {
    host.take({standing, key, [=, this] {
                 Incident found = conclude(value, evidence);
                 is_suspect_counted_ |= standing == Standing::Suspected;
                 if (standing == Standing::RemoteOrigin) withdraw_error();
                 return found;
               }});
  }

  static std::string key_of(const NonFinite& value) { return "non-finite:" + value.origin; }

  void pass_on(const NonFinite& value) {
    if (sent_.size() < kMostRemoteOrigins && sent_.insert(value.origin).second) {
      tell(Standing::RemoteOrigin, "sent:" + value.origin, value, {});
    }
  }

  void suspect(const NonFinite& value) {
    // Until the loop has looked, and has dropped what gradients there are, further values belong to the same
    // step.
    if (state_ == NanState::Suspect && was_inspected_ && value.birth != suspect_.birth &&
        (!is_in_gradients_ || were_gradients_cleared())) {
      settle(true);
    }
    if (state_ == NanState::Confirmed || confirmed_.contains(value.origin)) return;
    if (state_ != NanState::Suspect) {
      state_ = NanState::Suspect;
      suspect_ = value;
      was_inspected_ = was_backpropagated_ = is_in_gradients_ = false;
      witness_.reset();
      if (!skips_.contains(value.origin)) tell(Standing::Suspected, key_of(value), value, {});
    }
    was_inspected_ |= value.use == Use::Inspected;
    if (value.use != Use::Backpropagated) return;
    was_backpropagated_ = is_in_gradients_ = true;
    if (!witness_) witness_ = latest_gradient_;  // A device may tell of a loss only after its backward().
  }

  /// Since a backward() started from the suspect. Without a witness, it left no gradient to clear.
  bool were_gradients_cleared() {
    if (!is_in_gradients_ || !witness_) return is_in_gradients_;
    const std::optional<WriteId> gradient = gradient_of(witness_->parameter);
    return !gradient || !history.descends_from(*gradient, witness_->write);
  }

  void settle(bool was_left_out) {
    if (!was_left_out || !was_inspected_) return confirm(suspect_);
    if (was_backpropagated_ && backwards_pending_ > 0) --backwards_pending_;
    skip(suspect_);
  }

  void note_overflow(const NonFinite& value) {
    backwards_pending_ = 0;
    if (value.loss_scale <= kNoScale) return skip(value);
    if (trained_ == 0) overflows_.add(value);
  }

  void skip(const NonFinite& value) {
    state_ = NanState::Skipped;
    if (std::exchange(is_suspect_counted_, false)) withdraw_error();
    ++skipped_;
    Skips& skips = skips_[value.origin];
    skips.add(value);
    if (++skips_in_a_row_ == kMostSkipsInARow) return confirm_stall();
    if (skips.count == 1) warn(skips);
  }

  void warn(const Skips& skips) {
    tell(Standing::Tolerated, key_of(skips.first), skips.first, skips.evidence());
  }

  void confirm_stall() {
    const auto worst =
        std::ranges::max_element(skips_, {}, [](const auto& entry) { return entry.second.count; });
    if (worst == skips_.end()) return;
    const Skips skips = worst->second;
    Evidence evidence = skips.evidence();
    evidence.stalled = true;
    evidence.trained_steps = trained_;
    confirm(skips.first, evidence);
  }

  void confirm(NonFinite value, Evidence evidence = {}) {
    const bool mid_update = value.mid_update;
    // The first sink that a value reached is its symptom. What a non-finite loss breeds in backward is its
    // own.
    const bool was_trained_on = is_in_gradients_ || (was_backpropagated_ && !was_inspected_);
    if (state_ == NanState::Suspect && (suspect_.birth == value.birth || (mid_update && was_trained_on))) {
      value = suspect_;
    }
    if (!value.origin.empty()) value = confirmed_.try_emplace(value.origin, value).first->second;
    skips_.erase(value.origin);
    skipped_ = skips_in_a_row_ = 0;
    overflows_ = {};
    is_suspect_counted_ = false;

    evidence.poisoned = host.poisoned();
    poisoned_ = evidence.poisoned->size();
    const Path path = find_cause(value.trace(), evidence);
    is_lasting_ = evidence.origin == Origin::Growth || evidence.origin == Origin::Checkpoint;
    state_ = poisoned_ > 0 || is_lasting_ ? NanState::Confirmed : NanState::Clean;
    follow_ups_ = state_ == NanState::Confirmed ? kFollowUps : 0;
    finding_ = {mid_update ? Standing::Suspected : Standing::Certain, key_of(value),
                [this] { return incident_; }};
    incident_ = incident(path, write_evidence(std::move(evidence)));
    host.take(finding_);
  }

  void follow_up() {
    if (follow_ups_ == 0) return;
    --follow_ups_;
    const std::vector<std::string> poisoned = host.poisoned();
    if (poisoned.size() <= poisoned_ && finding_.standing == Standing::Certain) return;
    poisoned_ = poisoned.size();
    incident_.evidence["poisoned"] = poisoned;
    finding_.standing = Standing::Certain;
    host.take(finding_);
  }

  NanState state_ = NanState::Clean;
  bool is_suspect_counted_ = false;          ///< The host has made its incident, which is an error so far.
  std::optional<Gradient> latest_gradient_;  ///< Unset until the last backward() has left one.

  // While a value is suspect.
  NonFinite suspect_;
  bool was_inspected_ = false, was_backpropagated_ = false, is_in_gradients_ = false;
  std::optional<Gradient> witness_;  ///< One that it went into.

  // Steps are counted by their backward passes, so that accumulated ones weigh as much as skipped ones.
  std::int64_t trained_ = 0, skipped_ = 0, skips_in_a_row_ = 0, backwards_pending_ = 0;
  std::map<std::string, Skips> skips_;  ///< By origin.
  Skips overflows_;                     ///< Before the first update, at scales that may explain them.

  // The latest finding.
  Verdict finding_;
  Incident incident_;
  std::size_t poisoned_ = 0;
  int follow_ups_ = 0;
  bool is_lasting_ = false;

  std::map<std::string, NonFinite> confirmed_;  ///< The first of each origin.
  std::set<std::string> sent_;                  ///< The origins that other processes have been told of.
};

}  // namespace

extern const Rule rule = make_rule<Evidence, NanJudge, explain>("non-finite");

}  // namespace culprit::probes::non_finite
