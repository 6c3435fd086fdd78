#include <algorithm>

#include "probes/run/faults.h"

namespace culprit::probes {

std::vector<Site> chain_between(const Site& cause, std::vector<Site> path, const Site& symptom) {
  constexpr std::size_t kLongest = 6;
  const auto same_place = [](const Site& a, const Site& b) {
    return std::tie(a.pointer, a.column, a.module, a.pass) == std::tie(b.pointer, b.column, b.module, b.pass);
  };
  std::vector<Site> chain;
  for (Site& site : path) {
    const bool is_shown =
        same_place(site, cause) || same_place(site, symptom) ||
        std::ranges::any_of(chain, [&](const Site& other) { return same_place(site, other); });
    if (!is_shown || !site.label.empty()) chain.push_back(std::move(site));
  }
  // The middle of a long path says least, unless something happened there.
  for (std::size_t i = chain.size(); chain.size() > kLongest && i-- > kLongest / 2;) {
    if (chain[i].label.empty() && i + 1 < chain.size()) chain.erase(chain.begin() + i);
  }
  return chain;
}

}  // namespace culprit::probes
