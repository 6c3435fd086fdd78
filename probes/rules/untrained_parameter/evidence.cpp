#include "probes/rules/untrained_parameter/evidence.h"

namespace culprit::probes::untrained_parameter {

std::map<WriteId, const Write*> readers_of(const History& history, const std::set<WriteId>& values,
                                           WriteId since, const History::Test& counts) {
  std::map<WriteId, const Write*> readers;
  history.first_since(since, [&](const Write& write) {
    if (!write.reads_parameter || write.site.pass != Pass::Forward || (counts && !counts(write)))
      return false;
    for (const WriteId source : history.sources_of(write)) {
      if (values.contains(source)) readers[source] = &write;
    }
    return false;
  });
  return readers;
}

}  // namespace culprit::probes::untrained_parameter
