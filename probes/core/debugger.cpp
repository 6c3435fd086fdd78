#include "probes/core/debugger.h"

#include "probes/core/rule.h"

namespace culprit::probes {

Debugger::Debugger(Host& host, std::span<const Rule* const> rules, std::int64_t history_length)
    : host(host), history(history_length) {
  for (const Rule* rule : rules) {
    const auto lacks_events = [&](const DetectorType* type) {
      return (type->events & host.missing_events()) != 0;
    };
    if (rule->detectors.empty() || std::ranges::any_of(rule->detectors, lacks_events)) continue;
    for (const DetectorType* type : rule->detectors) detectors_.push_back(type->start(*this, *rule));
    checked_.push_back(rule->name);
  }
}

Debugger::~Debugger() = default;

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
