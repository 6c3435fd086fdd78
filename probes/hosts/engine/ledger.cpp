#include "probes/hosts/engine/ledger.h"

namespace culprit::probes {

void Ledger::add(const Verdict& verdict) {
  waiting_.erase(verdict.key);
  if (verdict.standing == Verdict::Standing::Certain) return conclude(verdict);
  waiting_.emplace(verdict.key, verdict);
}

void Ledger::conclude_waiting() {
  for (const auto& [key, verdict] : std::exchange(waiting_, {})) conclude(verdict);
}

void Ledger::conclude(const Verdict& verdict) {
  Finding finding = describe(verdict.incident());
  if (!causes_.emplace(finding.rule, finding.severity, finding.cause.pointer, finding.cause.column).second)
    return;
  has_new_error_ |= is_error(finding) && !(is_known_ && is_known_(finding));
  findings_.push_back(std::move(finding));
}

}  // namespace culprit::probes
