#include "probes/rules/untrained_parameter/evidence.h"

namespace culprit::probes::untrained_parameter {

std::vector<std::string> names_of(Host& host, std::span<const Handle> parameters) {
  std::vector<std::string> names;
  for (const Handle parameter : parameters) {
    const std::optional<ParameterState> state = host.parameter(parameter);
    if (std::string name = state ? host.tensor_name(state->storage) : ""; !name.empty())
      names.push_back(std::move(name));
  }
  return names;
}

std::map<WriteId, const Write*> readers_of(const History& history, const std::set<WriteId>& values,
                                           WriteId since) {
  std::map<WriteId, const Write*> readers;
  history.first_since(since, [&](const Write& write) {
    if (!write.reads_parameter || write.site.pass != Pass::Forward) return false;
    for (const WriteId source : history.sources_of(write)) {
      if (values.contains(source)) readers[source] = &write;
    }
    return false;
  });
  return readers;
}

}  // namespace culprit::probes::untrained_parameter
