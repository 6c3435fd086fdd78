#include "probes/watch/merge.h"

#include <algorithm>
#include <set>

namespace culprit::probes::watch {
namespace {

/// An incident and who saw it.
struct Sighting {
  Incident incident;
  const Record* record;
  bool provisional = false;
  std::set<std::int64_t> ranks;

  bool has(const char* key, const char* value) const { return evidence(key) == value; }
  Json evidence(const char* key) const {
    return incident.evidence.contains(key) ? incident.evidence[key] : Json();
  }
  bool is_non_finite() const { return incident.rule == "non-finite"; }
  bool is_trap() const { return has("checks", "trap"); }
  bool came_from_a_rank() const { return is_non_finite() && has("origin", "rank"); }
  bool is_in(const Record& other) const { return record->launch == other.launch && record->pid == other.pid; }
};

Sighting sighting_of(const Record& record) {
  Sighting sighting{*record.incident, &record, record.kind == "provisional"};
  if (!sighting.incident.evidence.is_object()) sighting.incident.evidence = Json::object();
  if (const auto rank = record.incident->symptom.rank) sighting.ranks.insert(*rank);
  return sighting;
}

Json key_of(const Record& record) { return record.fields.value("key", Json()); }

/// A process revises an incident by writing it again under the same key.
std::vector<Sighting> latest_versions(Records records) {
  std::vector<Sighting> sightings;
  for (const Record& record : records) {
    if (!record.incident || record.kind == "lead") continue;
    const auto earlier = std::ranges::find_if(sightings, [&](const Sighting& other) {
      return other.is_in(record) && !key_of(record).is_null() && key_of(*other.record) == key_of(record);
    });
    if (earlier == sightings.end()) {
      sightings.push_back(sighting_of(record));
    } else {
      *earlier = sighting_of(record);
    }
  }
  return sightings;
}

/// A lead is what a DataLoader's worker or a sending rank knew about values that did their harm elsewhere.
void follow_lead(Sighting& sighting, Records records) {
  const auto fits = [&](const Record& record) {
    if (record.kind != "lead" || !record.incident || !sighting.is_non_finite()) return false;
    const Sighting lead = sighting_of(record);
    const Site& sent = lead.incident.symptom;
    if (sighting.came_from_a_rank()) {
      return sent.rank != sighting.incident.cause.rank && sent.step == sighting.incident.cause.step;
    }
    return sighting.has("origin", "sample") && record.launch == sighting.record->launch &&
           !lead.evidence("sample").is_null() && lead.evidence("sample") == sighting.evidence("sample");
  };
  const auto lead = std::ranges::find_if(records, fits);
  if (lead == records.end()) return;
  Incident& incident = sighting.incident;
  incident.chain.insert(incident.chain.begin(), incident.cause);
  incident.chain.front().label = "it arrives in this process here";
  const auto step = incident.cause.step;
  incident.cause = lead->incident->cause;
  if (sighting.has("origin", "sample")) incident.cause.step = step;  // A worker counts no steps.
  incident.evidence.update(sighting_of(*lead).incident.evidence);
  if (incident.cause.rank) sighting.ranks.insert(*incident.cause.rank);
}

/// A rank that only received a NaN is no second fault, but it does show that the first did harm.
void fold_spread(std::vector<Sighting>& sightings) {
  const auto source = std::ranges::find_if(sightings, [](const Sighting& sighting) {
    return sighting.is_non_finite() && !sighting.came_from_a_rank() && sighting.evidence("skipped") != true;
  });
  if (source == sightings.end()) return;
  for (const Sighting& sighting : sightings) {
    if (!sighting.came_from_a_rank()) continue;
    source->ranks.insert(sighting.ranks.begin(), sighting.ranks.end());
    source->provisional &= sighting.provisional;
  }
  std::erase_if(sightings, [](const Sighting& sighting) { return sighting.came_from_a_rank(); });
}

/// Where the PyTorch adapter explains an assert, the trap that it led to adds only the kernel's name.
void fold_traps(std::vector<Sighting>& sightings) {
  const auto explanation_of = [&](const Sighting& trap) {
    return std::ranges::find_if(sightings, [&](const Sighting& other) {
      const bool asserts = other.incident.rule == "device-assert" || other.has("harm", "assert");
      return trap.is_trap() && asserts && !other.is_trap() && other.is_in(*trap.record);
    });
  };
  std::vector<const Record*> explained;
  for (const Sighting& trap : sightings) {
    const auto explanation = explanation_of(trap);
    if (explanation == sightings.end()) continue;
    explanation->incident.symptom.kernel = trap.incident.symptom.kernel;
    explained.push_back(trap.record);
  }
  std::erase_if(sightings,
                [&](const Sighting& each) { return std::ranges::count(explained, each.record) > 0; });
}

/// Gives the driver's assert lines to the launch's assert, or makes one of them if no probe saw it.
void add_assert_text(std::vector<Sighting>& sightings, Records records) {
  std::set<std::string> launches;
  for (auto latest = records.rbegin(); latest != records.rend(); ++latest) {
    const Record& record = *latest;
    const Json text = record.fields.value("evidence", Json());
    if (record.kind != "asserts" || !text.is_object() || !launches.insert(record.launch).second) continue;
    auto owner = std::ranges::find_if(sightings, [&](const Sighting& sighting) {
      return sighting.record->launch == record.launch &&
             (sighting.incident.rule == "device-assert" || sighting.has("harm", "assert"));
    });
    if (owner == sightings.end()) {
      owner = sightings.insert(owner, {{.rule = "device-assert", .evidence = {{"checks", "trap"}}}, &record});
    }
    owner->incident.evidence.update(text);
  }
}

/// The same fault on several ranks, or in several workers, is told by whoever met it first.
void fold_copies(std::vector<Sighting>& sightings) {
  std::vector<Sighting> distinct;
  std::vector<std::pair<std::string, Severity>> identities;
  std::ranges::stable_sort(sightings, {}, [](const Sighting& each) { return each.incident.cause.step; });
  for (Sighting& sighting : sightings) {
    const Finding finding = describe(sighting.incident);
    const std::pair identity(finding.fingerprint + ":" + std::to_string(finding.cause.line),
                             finding.severity);
    const std::size_t index = std::ranges::find(identities, identity) - identities.begin();
    if (index == identities.size()) {
      identities.push_back(identity);
      distinct.push_back(std::move(sighting));
    } else {
      distinct[index].ranks.merge(sighting.ranks);
      distinct[index].provisional &= sighting.provisional;
    }
  }
  sightings = std::move(distinct);
}

}  // namespace

std::vector<Merged> merge_findings(Records records) {
  std::vector<Sighting> sightings = latest_versions(records);
  fold_spread(sightings);
  for (Sighting& sighting : sightings) follow_lead(sighting, records);
  fold_traps(sightings);
  add_assert_text(sightings, records);
  fold_copies(sightings);

  std::vector<Merged> merged;
  for (Sighting& sighting : sightings) {
    if (sighting.ranks.size() > 1) sighting.incident.evidence["ranks"] = sighting.ranks;
    merged.push_back({describe(sighting.incident), sighting.record->time, sighting.provisional,
                      sighting.is_trap() || sighting.came_from_a_rank()});
  }
  std::ranges::stable_sort(merged, {}, [](const Merged& each) {
    return std::pair(-static_cast<int>(each.finding.severity), each.time);
  });
  return merged;
}

}  // namespace culprit::probes::watch
