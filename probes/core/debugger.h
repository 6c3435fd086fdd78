// Where a host's events meet the rules. Like every header that it includes, it needs only the standard
// library, since the PyTorch adapter is compiled against it on users' machines.
#pragma once

#include <array>

#include "probes/core/host.h"

namespace culprit::probes {

class Detector;
struct Rule;

class Debugger {
 public:
  /// Starts those of `rules` that the host has the events for. It remembers that many writes.
  Debugger(Host& host, std::span<const Rule* const> rules, std::int64_t history_length);
  Debugger(const Debugger&) = delete;
  Debugger& operator=(const Debugger&) = delete;
  ~Debugger();

  /// Starts the rules anew, with all that they had seen and said forgotten. The history stays.
  void restart();
  /// From now on, `sink` is given the names of parameters as they are seen to learn. See learning.h.
  using LearningSink = std::function<void(const std::vector<std::string>& names)>;
  void follow_learning(LearningSink sink);

  template <class Event>
  bool hears() const {
    return !listeners_[kind_of<Event>()].empty();
  }

  /// False if no rule listens.
  template <class Event>
  bool emit(const Event& event) {
    if constexpr (std::is_same_v<Event, Backward>) history.note_backward(event.site);
    for (const Listener& listener : listeners_[kind_of<Event>()]) listener.hear(*listener.detector, &event);
    return hears<Event>();
  }
  /// Rules hear of an op before its writes enter the history, so its operands are still as it read them.
  void emit(const OpCall& call);

  /// The names of the rules that it has started.
  const std::vector<std::string_view>& checked() const { return checked_; }

  struct Listener {
    Detector* detector;
    void (*hear)(Detector&, const void* event);
    Traits ops;  ///< For an OpCall: the traits of which it needs one.
  };
  void listen(std::size_t kind, const Listener& listener) { listeners_[kind].push_back(listener); }
  void set_ops(const Detector& detector, Traits ops);

  bool has_found_error() const { return errors_found > 0; }

  Host& host;
  History history;
  std::int64_t errors_found = 0;

 private:
  std::vector<const Rule*> rules_;
  LearningSink learning_sink_;
  std::vector<std::unique_ptr<Detector>> detectors_;
  std::vector<std::string_view> checked_;
  std::array<std::vector<Listener>, kEventKinds> listeners_;
};

/// The verdict's incident as JSON, for a host that hands it to another process. Credentials are masked.
std::string incident_text(const Verdict& verdict);

}  // namespace culprit::probes
