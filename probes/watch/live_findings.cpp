#include "probes/watch/live_findings.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "probes/repair/script/propose.h"

namespace culprit::probes::watch {
namespace {

constexpr double kSecondsForOthersToSpeak = 2;

/// The user may have gone on working on the script during a long run.
bool fits_the_disk(const Fix& fix) {
  return std::ranges::all_of(fix.files, [](const auto& file) {
    std::ostringstream text;
    text << std::ifstream(file.first, std::ios::binary).rdbuf();
    return text.str() == file.second.before;
  });
}

std::string text_of_incident(const Incident& incident) {
  return Json(incident).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

void LiveFindings::note(const Record& record) {
  if (record.kind == "attached" && options_.find_edits)
    interpreter_ = record.fields.value("executable", interpreter_);
}

std::vector<Finding> LiveFindings::take_unshown() {
  std::vector<Finding> fresh;
  for (const Merged& each : merged_) {
    const std::tuple key(each.finding.fingerprint, each.finding.cause.line, each.finding.severity);
    const bool is_early = each.incomplete && unix_time() - each.time < kSecondsForOthersToSpeak;
    if (each.provisional || is_early || shown_.contains(key)) continue;
    const auto explains = [&](const Merged& other) { return is_explained_by(each.finding, other.finding); };
    if (std::ranges::any_of(merged_, explains)) continue;
    shown_.insert(key);
    fresh.push_back(each.finding);
  }
  return fresh;
}

void LiveFindings::show_new() {
  if (editing_.valid() && editing_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
  show_pending();
  std::vector<Finding> fresh = take_unshown();
  if (fresh.empty()) return;
  editing_ =
      std::async(std::launch::async, [this, fresh = std::move(fresh), python = interpreter_]() mutable {
        propose_script_fixes(python, fresh, nullptr, options_.command);
        return std::move(fresh);
      });
}

void LiveFindings::show_pending() {
  if (!editing_.valid()) return;
  for (const Finding& finding : editing_.get()) {
    has_error_ |= options_.on_finding(finding) && is_error(finding);
    if (finding.remedies.empty()) fixes_[text_of_incident(finding)] = finding.fixes;
  }
}

void LiveFindings::add_edits(std::span<Finding> findings) const {
  for (Finding& finding : findings) {
    const auto found = fixes_.find(text_of_incident(finding));
    if (found == fixes_.end() || !std::ranges::all_of(found->second, fits_the_disk)) continue;
    finding.fixes = found->second;
    finding.remedies.clear();
  }
  propose_script_fixes(interpreter_, findings, nullptr, options_.command);
}

}  // namespace culprit::probes::watch
