#include "probes/report/ignore.h"

#include <algorithm>
#include <utility>

namespace culprit::probes {
namespace {

bool is_at(const Site& site, const std::string& place) {
  if (place.starts_with('/') && (site.pointer + '/').starts_with(place.ends_with('/') ? place : place + '/'))
    return true;
  const std::string ending = '/' + place.substr(place.starts_with("./") ? 2 : 0);
  const std::string file = '/' + site.file;
  return file.ends_with(ending) || (file + ':' + std::to_string(site.line)).ends_with(ending);
}

}  // namespace

bool Ignore::matches(const Finding& finding) const {
  return (rule.empty() || rule == finding.rule) && (place.empty() || is_at(finding.cause, place)) &&
         (fingerprint.empty() || fingerprint == finding.fingerprint);
}

const Ignore* first_match(std::span<const Ignore> ignores, const Finding& finding) {
  const auto found = std::ranges::find_if(ignores, [&](const Ignore& each) { return each.matches(finding); });
  return found == ignores.end() ? nullptr : &*found;
}

void apply_ignores(std::span<const Ignore> ignores, Report& report) {
  if (ignores.empty()) return;
  for (Finding& finding : std::exchange(report.findings, {})) {
    const Ignore* ignore = first_match(ignores, finding);
    if (ignore != nullptr) finding.ignored_because = ignore->reason;
    (ignore == nullptr ? report.findings : report.ignored).push_back(std::move(finding));
  }
  refresh_status(report);
}

}  // namespace culprit::probes
