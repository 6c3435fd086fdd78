// Ranks that average their gradients have read the same batches.
#include "probes/core/rank_log.h"
#include "probes/rules/repeated_data/evidence.h"

namespace culprit::probes::repeated_data {
namespace {

/// A trial run may well give all ranks one batch, again and again.
constexpr std::size_t kFewestBatches = 3;

bool read_alike(const RankLog& one, const RankLog& other) {
  std::set<std::string_view> shared;
  for (std::size_t i = 0; i < std::min(one.batches.size(), other.batches.size()); ++i) {
    if (one.batches[i].empty() || other.batches[i].empty()) continue;
    if (one.batches[i] != other.batches[i]) return false;
    shared.insert(one.batches[i]);
  }
  return shared.size() >= kFewestBatches;
}

}  // namespace

std::optional<Incident> Evidence::compare(std::span<const Group> groups) {
  for (const std::vector<Copy>& copies : replicas_among(groups)) {
    // Any rank may be the first's double, as when the samplers go by the local rank.
    Evidence evidence{Reason::RanksAlike};
    for (const Copy& copy : copies) {
      if (read_alike(*copies[0].log, *copy.log)) evidence.alike.push_back(copy.log->rank);
    }
    if (evidence.alike.size() < 2) continue;
    if (const std::optional<Site> loop = copies[0].details().fetched_at)
      return Incident{"repeated-data", *loop, *loop, {}, write_evidence(evidence)};
  }
  return std::nullopt;
}

}  // namespace culprit::probes::repeated_data
