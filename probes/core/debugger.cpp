#include "probes/core/debugger.h"

#include "probes/core/learning.h"

namespace culprit::probes {

Debugger::Debugger(Host& host, std::span<const Rule* const> rules, std::int64_t history_length)
    : host(host), history(history_length) {
  for (const Rule* rule : rules) {
    const auto lacks_events = [&](const DetectorType* type) {
      return (type->events & host.missing_events()) != 0;
    };
    if (rule->detectors.empty() || std::ranges::any_of(rule->detectors, lacks_events)) continue;
    rules_.push_back(rule);
    checked_.push_back(rule->name);
  }
  restart();
}

Debugger::~Debugger() = default;

void Debugger::restart() {
  listeners_ = {};
  detectors_.clear();
  errors_found = 0;
  for (const Rule* rule : rules_) {
    for (const DetectorType* type : rule->detectors) detectors_.push_back(type->start(*this, *rule));
  }
  if (learning_sink_) follow_learning(learning_sink_);
}

void Debugger::follow_learning(LearningSink sink) {
  learning_sink_ = std::move(sink);
  auto learning = std::make_unique<Learning>(*this, learning_sink_);
  subscribe(*this, *learning);
  detectors_.push_back(std::move(learning));
}

void Debugger::set_ops(const Detector& detector, Traits ops) {
  std::ranges::find(listeners_[kind_of<OpCall>()], &detector, &Listener::detector)->ops = ops;
}

void Debugger::emit(const OpCall& call) {
  for (const Listener& listener : listeners_[kind_of<OpCall>()]) {
    if (call.op->has(listener.ops)) listener.hear(*listener.detector, &call);
  }
  history.record(call);
}

std::string incident_text(const Verdict& verdict) { return masked_text(verdict.incident()); }

}  // namespace culprit::probes
