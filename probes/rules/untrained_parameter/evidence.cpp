#include "probes/rules/untrained_parameter/evidence.h"

namespace culprit::probes::untrained_parameter {

bool Evidence::yields(const Incident& own, const Incident& other) {
  const std::optional<Reason> reason = read_evidence<Evidence>(own.evidence).reason;
  return (reason == Reason::ZeroRate && other.rule == "schedule-mismatch") ||
         (reason == Reason::Rounding && other.rule == "ineffective-clipping") ||
         (reason == Reason::Cleared && other.rule == "non-finite") ||
         (reason == Reason::Cut && other.rule == "no-grad-path");
}

std::vector<std::string> names_of(Host& host, std::span<const Handle> parameters) {
  std::vector<std::string> names;
  for (const Handle parameter : parameters) {
    const std::optional<ParameterState> state = host.parameter(parameter);
    if (std::string name = state ? host.tensor_name(state->storage) : ""; !name.empty()) names.push_back(std::move(name));
  }
  return names;
}

std::map<WriteId, const Write*> readers_of(const History& history, const std::set<WriteId>& values, WriteId since) {
  std::map<WriteId, const Write*> readers;
  history.first_since(since, [&](const Write& write) {
    if (!write.reads_parameter || write.site.pass != Pass::Forward || write.change == Change::Read) return false;
    for (const WriteId source : history.sources_of(write)) {
      if (values.contains(source)) readers[source] = &write;
    }
    return false;
  });
  return readers;
}

}  // namespace culprit::probes::untrained_parameter
