#include "probes/rules/out_of_range.h"

namespace culprit::probes::rules {

bool marks_void(Fact evidence) {
  const double value = evidence["value"].number().value_or(0);
  return evidence["checks"].is("class") && (value == 255 || value == -1 || value == -100);
}

bool counts_from_one(Fact evidence) {
  return evidence["smallest"].number() == 1.0 && evidence["size"].known() &&
         evidence["largest"].number() == evidence["size"].number();
}

bool layer_looks_small(Fact evidence) {
  const auto value = evidence["value"].number(), size = evidence["size"].number();
  if (!value || !size || *value < *size || marks_void(evidence)) return false;
  return *value < 2 * *size || evidence["offenders"].number() > 1.0;
}

}  // namespace culprit::probes::rules
