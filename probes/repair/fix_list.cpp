#include "probes/repair/fix_list.h"

#include <algorithm>

namespace culprit::probes {

std::vector<Fix> list_fixes(std::span<const Remedy> remedies,
                            const std::function<std::vector<Fix>(std::size_t)>& edits_for) {
  std::vector<Fix> fixes, advice;
  for (std::size_t remedy = 0; remedy < remedies.size(); ++remedy) {
    const std::size_t before = fixes.size();
    for (Fix& fix : edits_for(remedy)) {
      if (std::ranges::count(fixes, fix.edits, &Fix::edits) == 0) fixes.push_back(std::move(fix));
    }
    if (fixes.size() == before && !remedies[remedy].advice.empty())
      advice.push_back({remedies[remedy].advice});
  }
  fixes.insert(fixes.end(), advice.begin(), advice.end());
  return fixes;
}

}  // namespace culprit::probes
