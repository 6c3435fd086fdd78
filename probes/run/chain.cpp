#include "probes/run/faults.h"

namespace culprit::probes {

std::vector<Site> chain_between(const Site& cause, std::vector<Site> path, const Site& symptom) {
  constexpr int kMostPlainSites = 3;
  std::set<std::string> lines_shown{cause.pointer, symptom.pointer};
  for (const Site& site : path) {
    if (!site.label.empty()) lines_shown.insert(site.pointer);
  }
  // A site where something happened stays. Of the others, the first lines after the cause say most.
  std::vector<Site> chain;
  int plain = 0;
  for (Site& site : path) {
    const bool is_labelled = !site.label.empty();
    if (is_labelled ||
        (site.op != "backward" && lines_shown.insert(site.pointer).second && plain++ < kMostPlainSites)) {
      chain.push_back(std::move(site));
    }
  }
  return chain;
}

}  // namespace culprit::probes
