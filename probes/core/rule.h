// A rule is three things, in one file: its evidence, a detector, and its wording with the remedies.
// docs/architecture.md walks through one.
#pragma once

#include <set>

#include "probes/core/debugger.h"
#include "probes/core/evidence.h"
#include "probes/core/set_up.h"
#include "probes/core/severity.h"
#include "probes/core/wording.h"

namespace culprit::probes {

/// Listens to one run. A detector hears the events for which it has a public `void on(const Event&)`.
/// One that hears OpCall also has `static constexpr Traits kOps`, and is shown only ops with one of those.
class Detector {
 public:
  Detector(Debugger& debugger, const Rule& rule)
      : host(debugger.host), history(debugger.history), debugger_(debugger), rule_(rule) {}
  Detector(const Detector&) = delete;
  Detector& operator=(const Detector&) = delete;
  virtual ~Detector() = default;

 protected:
  /// True once for each line, so that a fault in a loop is reported once. Ask before gathering evidence.
  bool first_time(const CallSite& cause, int variant = 0) {
    return reported_.emplace(cause.place(), variant).second;
  }

  /// Whether a new optimizer starts a training. One whose line has built many, as for each batch, does not.
  /// It counts the line, so ask once for each event.
  bool begins_training(const ParametersAssigned& event) {
    constexpr int kMostTrainingsOfALine = 8;
    return event.is_new && ++optimizers_made_[event.site.line] <= kMostTrainingsOfALine;
  }

  void report(const Path& path, HasFields auto evidence) {
    host.take({.incident = [&] { return incident(path, write_evidence(std::move(evidence))); }});
  }
  /// For a verdict that is not due yet. A script's objects, and so their names, may be gone when it is.
  Incident incident(const Path& path, Json evidence);
  void report(const Incident& prepared) {
    host.take({.incident = [&] { return prepared; }});
  }
  /// Replaces kOps, for a detector that needs some ops only at times.
  void hear_ops(Traits ops) { debugger_.set_ops(*this, ops); }
  /// Whether any rule has. What follows from an error needs no warning of its own.
  bool has_found_error() const { return debugger_.has_found_error(); }
  /// For an incident that was made as an error, and is none after all.
  void withdraw_error() { --debugger_.errors_found; }

  /// The last write to its `.grad`. Unset if that is None, or the parameter is gone.
  std::optional<WriteId> gradient_of(Handle parameter);
  /// It may search the program. Those without a name are left out.
  std::vector<std::string> parameter_names(std::span<const Handle> parameters);

  Host& host;
  const History& history;

 private:
  Debugger& debugger_;
  const Rule& rule_;
  std::set<std::pair<Handle, int>> reported_;
  std::map<Handle, int> optimizers_made_;  ///< By line.
};

/// What a rule's wording is given.
template <class Evidence>
struct Fault {
  const Site& cause;
  const Site& symptom;
  Evidence evidence;
};

/// A finding of another rule, with a line in common.
struct Rival {
  std::string_view rule;
  Severity severity;
};

struct Member;

struct DetectorType {
  EventSet events = 0;
  std::unique_ptr<Detector> (*start)(Debugger&, const Rule&) = nullptr;
};

struct Rule {
  std::string_view name;
  /// None for a rule that no run can find by itself.
  std::span<const DetectorType* const> detectors;
  Severity (*severity)(const Incident&);
  Wording (*explain)(const Incident&);
  Json (*schema)();
  /// Whether the other tells of the same fault nearer its cause.
  bool (*yields)(const Incident& own, const Rival& other);
  /// Set for a rule that compares ranks. It is given the groups of rank_log.h.
  std::optional<Incident> (*compare)(std::span<const std::vector<Member>>) = nullptr;
};

template <class Listener, class... Event>
constexpr EventSet events_heard(const std::tuple<Event...>* /*all*/) {
  return ((requires(Listener listener, const Event& event) { listener.on(event); } ? kEvent<Event> : 0) |
          ...);
}

template <class Listener, std::size_t kKind = 0>
void subscribe(Debugger& debugger, Listener& listener) {
  using Event = std::tuple_element_t<kKind, Events>;
  if constexpr (requires(const Event& event) { listener.on(event); }) {
    const auto hear = [](Detector& self, const void* event) {
      static_cast<Listener&>(self).on(*static_cast<const Event*>(event));
    };
    Traits ops = 0;
    if constexpr (std::is_same_v<Event, OpCall>) ops = Listener::kOps;
    debugger.listen(kKind, {&listener, hear, ops});
  }
  if constexpr (kKind + 1 < kEventKinds) subscribe<Listener, kKind + 1>(debugger, listener);
}

template <class Listener>
inline constexpr DetectorType kDetector{
    events_heard<Listener>(static_cast<const Events*>(nullptr)),
    [](Debugger& debugger, const Rule& rule) -> std::unique_ptr<Detector> {
      auto listener = std::make_unique<Listener>(debugger, rule);
      subscribe(debugger, *listener);
      return listener;
    }};

/// For a rule with a detector for each of its causes, or with none. `Evidence` has fields() and
/// `Severity severity() const`, and may have `bool yields_to(const Rival&) const` and a static
/// `compare`.
template <class Evidence, Wording (*kExplain)(const Fault<Evidence>&)>
constexpr Rule make_rule(std::string_view name, std::span<const DetectorType* const> detectors) {
  Rule made{
      .name = name,
      .detectors = detectors,
      .severity = [](const Incident& found) { return read_evidence<Evidence>(found.evidence).severity(); },
      .explain =
          [](const Incident& found) {
            return kExplain({found.cause, found.symptom, read_evidence<Evidence>(found.evidence)});
          },
      .schema = evidence_schema<Evidence>,
      .yields =
          [](const Incident& own, const Rival& other) {
            if constexpr (requires { &Evidence::yields_to; })
              return read_evidence<Evidence>(own.evidence).yields_to(other);
            return false;
          }};
  if constexpr (requires { &Evidence::compare; }) made.compare = Evidence::compare;
  return made;
}

template <class Listener>
inline constexpr std::array kOnlyDetector{&kDetector<Listener>};

template <class Evidence, class Listener, Wording (*kExplain)(const Fault<Evidence>&)>
constexpr Rule make_rule(std::string_view name) {
  return make_rule<Evidence, kExplain>(name, kOnlyDetector<Listener>);
}

}  // namespace culprit::probes
