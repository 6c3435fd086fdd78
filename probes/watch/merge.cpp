#include "probes/watch/merge.h"

#include <algorithm>
#include <map>
#include <set>

namespace culprit::probes::watch {
namespace {

/// An incident and who saw it.
struct ReportedIncident {
  Incident incident;
  const Record* record = nullptr;
  bool provisional = false;
  std::set<std::int64_t> ranks;
  std::vector<std::string> tests;  ///< The failing ones that met it, in that order.

  bool has(const char* key, const char* value) const { return evidence(key) == value; }
  Json evidence(const char* key) const {
    return incident.evidence.contains(key) ? incident.evidence[key] : Json();
  }
  bool is_non_finite() const { return incident.rule == "non-finite"; }
  bool is_assert() const { return incident.rule == "device-assert" || has("harm", "assert"); }
  bool is_trap() const { return has("checks", "trap"); }
  bool came_from_a_rank() const { return is_non_finite() && has("origin", "rank"); }
  bool is_in(const Record& other) const { return record->launch == other.launch && record->pid == other.pid; }
};

ReportedIncident reported_in(const Record& record) {
  ReportedIncident reported{*record.incident, &record, record.kind == "provisional"};
  if (!reported.incident.evidence.is_object()) reported.incident.evidence = Json::object();
  if (const auto rank = record.incident->symptom.rank) reported.ranks.insert(*rank);
  if (const Json test = record.fields.value("test", Json()); test.is_string()) reported.tests = {test};
  return reported;
}

Json key_of(const Record& record) { return record.fields.value("key", Json()); }

/// A rank that has not finished its reduction is a collective short, and may hang before it can raise.
bool is_mismatch_after(const Record& unreduced, const Record& record) {
  if (unreduced.incident->rule != "ddp-reduction") return false;
  if (!record.incident || record.incident->rule != "collective-mismatch") return false;
  const auto is_then = [&](const Site& site) {
    const Site& backward = unreduced.incident->symptom;
    return std::tie(site.step, site.line, site.source) ==
           std::tie(backward.step, backward.line, backward.source);
  };
  return is_then(record.incident->symptom) || std::ranges::any_of(record.incident->chain, is_then);
}

/// An error that a process caught, or handed to its parent, is a finding only if the job then failed of it.
bool has_proved_fatal(const Record& pending, Records records) {
  const Json key = key_of(pending);
  return std::ranges::any_of(records, [&](const Record& record) {
    if (key == "unreduced") return is_mismatch_after(pending, record);
    if (record.launch != pending.launch) return false;
    if (key == "caught") return record.kind == "exit" && record.fields.value("status", 0) != 0;
    const Json errors = record.kind == "fatal" ? record.fields.value("errors", Json()) : Json();
    return errors.is_array() && std::find(errors.begin(), errors.end(), key) != errors.end();
  });
}

/// What a test finds counts only if it fails. An incident lists the blocks of tests that were open around it.
class TestOutcomes {
 public:
  enum class Outcome : std::uint8_t { Failed, Running, Passed };

  explicit TestOutcomes(Records records) {
    for (const Record& record : records) {
      if (record.kind != "tested") continue;
      outcomes_[{record.launch, record.fields.value("block", Json())}] =
          record.fields.value("passed", Json()) == true ? Outcome::Passed : Outcome::Failed;
    }
  }

  /// Outside any test, an incident counts as it does in one that has failed.
  Outcome around(const Record& record) const {
    Outcome outcome = Outcome::Failed;
    for (const Json& block : record.fields.value("blocks", Json())) {
      const auto known = outcomes_.find({record.launch, block});
      outcome = std::max(outcome, known != outcomes_.end() ? known->second : Outcome::Running);
    }
    return outcome;
  }

 private:
  std::map<std::pair<std::string, Json>, Outcome> outcomes_;
};

/// A process revises an incident by writing it again under the same key.
std::vector<ReportedIncident> latest_versions(Records records) {
  const TestOutcomes tests(records);
  std::vector<ReportedIncident> incidents;
  std::map<std::tuple<std::string, std::int64_t, Json>, std::size_t> index_by_key;
  for (const Record& record : records) {
    if (!record.incident) continue;
    const TestOutcomes::Outcome outcome = tests.around(record);
    if (outcome == TestOutcomes::Outcome::Passed) continue;
    if (record.kind == kRemoteOrigin &&
        (record.incident->rule == "non-finite" || !has_proved_fatal(record, records))) {
      continue;
    }
    std::size_t index = incidents.size();
    if (const Json key = key_of(record); !key.is_null())
      index = index_by_key.try_emplace({record.launch, record.pid, key}, index).first->second;
    if (index == incidents.size()) incidents.emplace_back();
    incidents[index] = reported_in(record);
    incidents[index].provisional |= outcome == TestOutcomes::Outcome::Running;
  }
  return incidents;
}

/// Adds what a DataLoader's worker or a sending rank knew about values that reached a sink elsewhere.
void add_remote_origin(ReportedIncident& reported, Records records) {
  if (!reported.came_from_a_rank() && !(reported.is_non_finite() && reported.has("origin", "sample"))) return;
  const auto fits = [&](const Record& record) {
    if (record.kind != kRemoteOrigin || !record.incident) return false;
    const ReportedIncident origin = reported_in(record);
    if (!origin.is_non_finite()) return false;
    const Site& sent = origin.incident.symptom;
    if (reported.came_from_a_rank()) {
      return sent.rank != reported.incident.cause.rank && sent.step == reported.incident.cause.step;
    }
    return record.launch == reported.record->launch && origin.tests == reported.tests &&
           !origin.evidence("sample").is_null() && origin.evidence("sample") == reported.evidence("sample");
  };
  const auto origin = std::ranges::find_if(records, fits);
  if (origin == records.end()) return;
  Incident& incident = reported.incident;
  incident.chain.insert(incident.chain.begin(), incident.cause);
  incident.chain.front().label = "it arrives in this process here";
  const auto step = incident.cause.step;
  incident.cause = origin->incident->cause;
  if (reported.has("origin", "sample")) incident.cause.step = step;  // A worker counts no steps.
  incident.evidence.update(reported_in(*origin).incident.evidence);
  if (incident.cause.rank) reported.ranks.insert(*incident.cause.rank);
}

/// A rank that only received a NaN is no second fault, but it does show that the first did harm.
void fold_spread(std::vector<ReportedIncident>& incidents) {
  const auto source = std::ranges::find_if(incidents, [](const ReportedIncident& reported) {
    return reported.is_non_finite() && !reported.came_from_a_rank() && reported.evidence("skipped") != true;
  });
  if (source == incidents.end()) return;
  for (const ReportedIncident& reported : incidents) {
    if (!reported.came_from_a_rank()) continue;
    source->ranks.insert(reported.ranks.begin(), reported.ranks.end());
    source->provisional &= reported.provisional;
  }
  std::erase_if(incidents, [](const ReportedIncident& reported) { return reported.came_from_a_rank(); });
}

/// Where the PyTorch adapter explains an assert, the trap that it led to adds only the kernel's name.
void fold_traps(std::vector<ReportedIncident>& incidents) {
  const auto explanation_of = [&](const ReportedIncident& trap) {
    return std::ranges::find_if(incidents, [&](const ReportedIncident& other) {
      return other.is_assert() && !other.is_trap() && other.is_in(*trap.record);
    });
  };
  std::vector<const Record*> explained;
  for (const ReportedIncident& trap : incidents) {
    if (!trap.is_trap()) continue;
    const auto explanation = explanation_of(trap);
    if (explanation == incidents.end()) continue;
    // The symptom of a trap that was noticed late is some other call.
    explanation->incident.symptom.kernel = trap.incident.cause.kernel;
    explained.push_back(trap.record);
  }
  std::erase_if(incidents,
                [&](const ReportedIncident& each) { return std::ranges::count(explained, each.record) > 0; });
}

/// Gives the driver's assert lines to the launch's assert, or makes one of them if no probe saw it.
void add_assert_text(std::vector<ReportedIncident>& incidents, Records records) {
  std::set<std::string> launches;
  for (auto latest = records.rbegin(); latest != records.rend(); ++latest) {
    const Record& record = *latest;
    const Json text = record.fields.value("evidence", Json());
    if (record.kind != "asserts" || !text.is_object() || !launches.insert(record.launch).second) continue;
    auto owner = std::ranges::find_if(incidents, [&](const ReportedIncident& reported) {
      return reported.record->launch == record.launch && reported.is_assert();
    });
    if (owner == incidents.end()) {
      owner = incidents.insert(owner, {{.rule = "device-assert", .evidence = {{"checks", "trap"}}}, &record});
    }
    owner->incident.evidence.update(text);
  }
}

/// Not by `yields_to`, which asks only for a line in common. A mismatch in another step is another fault.
void fold_mismatches(std::vector<ReportedIncident>& incidents) {
  std::vector<const Record*> unreduced;
  for (const ReportedIncident& each : incidents) {
    if (each.incident.rule == "ddp-reduction") unreduced.push_back(each.record);
  }
  std::erase_if(incidents, [&](const ReportedIncident& each) {
    return std::ranges::any_of(unreduced,
                               [&](const Record* other) { return is_mismatch_after(*other, *each.record); });
  });
}

/// A generated kernel has no line of its own, so it gets that of the call that it was compiled for.
void place_compiled_trap(ReportedIncident& trap, Records records) {
  if (!trap.is_trap()) return;
  Incident& incident = trap.incident;
  const Json suspects = trap.evidence("suspects");
  const auto is_triton = [](const Json& site) {
    return site.is_object() && site.value("kernel", Json()).dump().starts_with("\"triton_");
  };
  const bool is_generated = incident.cause.kernel.starts_with("triton_") ||
                            std::ranges::any_of(suspects, is_triton) ||
                            trap.evidence("assertion_at").dump().find("inductor") != std::string::npos;
  if (!is_generated) return;
  const auto call = std::ranges::find_if(records, [&](const Record& record) {
    return record.incident && key_of(record) == "compiled" && trap.is_in(record);
  });
  if (call == records.end()) return;
  const std::string kernel = incident.cause.kernel;
  incident.cause = call->incident->cause;
  incident.cause.op = "torch.compile";
  incident.cause.kernel = kernel;
  incident.symptom = incident.cause;
}

/// The same fault on several ranks, or in several workers or tests, is told by whoever met it first.
void fold_copies(std::vector<ReportedIncident>& incidents) {
  std::vector<ReportedIncident> distinct;
  std::vector<std::pair<std::string, Severity>> identities;
  std::ranges::stable_sort(incidents, {},
                           [](const ReportedIncident& each) { return each.incident.cause.step; });
  for (ReportedIncident& reported : incidents) {
    const Finding finding = describe(reported.incident);
    const std::pair identity(finding.fingerprint + ":" + std::to_string(finding.cause.line),
                             finding.severity);
    const std::size_t index = std::ranges::find(identities, identity) - identities.begin();
    if (index == identities.size()) {
      identities.push_back(identity);
      distinct.push_back(std::move(reported));
    } else {
      distinct[index].ranks.merge(reported.ranks);
      distinct[index].provisional &= reported.provisional;
      std::vector<std::string>& tests = distinct[index].tests;
      for (std::string& test : reported.tests) {
        if (std::ranges::count(tests, test) == 0) tests.push_back(std::move(test));
      }
    }
  }
  incidents = std::move(distinct);
}

}  // namespace

std::vector<Merged> merge_findings(Records records) {
  std::vector<ReportedIncident> incidents = latest_versions(records);
  fold_mismatches(incidents);
  fold_spread(incidents);
  for (ReportedIncident& reported : incidents) add_remote_origin(reported, records);
  fold_traps(incidents);
  add_assert_text(incidents, records);
  for (ReportedIncident& reported : incidents) place_compiled_trap(reported, records);
  fold_copies(incidents);

  std::vector<Merged> merged;
  for (ReportedIncident& reported : incidents) {
    if (reported.ranks.size() > 1) reported.incident.evidence["ranks"] = reported.ranks;
    if (!reported.tests.empty()) reported.incident.evidence["test"] = reported.tests.front();
    if (reported.tests.size() > 1) reported.incident.evidence["tests"] = reported.tests;
    merged.push_back({describe(reported.incident), reported.record->time, reported.provisional,
                      reported.is_trap() || reported.came_from_a_rank()});
  }
  std::ranges::stable_sort(merged, {}, [](const Merged& each) {
    return std::pair(-static_cast<int>(each.finding.severity), each.time);
  });
  return merged;
}

}  // namespace culprit::probes::watch
