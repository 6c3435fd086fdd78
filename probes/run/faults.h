// From what stopped a run to an incident.
#pragma once

#include "probes/run/harm.h"
#include "probes/run/replayer.h"

namespace culprit::probes {

/// These replay the run, which cannot go on afterwards.
Incident explain_non_finite(Ledger& ledger, Replayer& replayer, const Masks& masks,
                            const engine::Moment& when);
/// A device-assert, or a non-finite incident if such a value set the assert off.
Incident explain_assert(Ledger& ledger, Replayer& replayer, const Masks& masks,
                        const engine::RangeError& error);
Incident explain_refusal(const Ledger& ledger, Replayer& replayer, const engine::OpError& error);

Incident explain_leaf_write(const Ledger& ledger, const engine::LeafWriteError& error);

/// The `layer` of docs/incidents.md: a constructor argument of `module` that would have to be `needed`.
Json describe_layer(const Ledger& ledger, const engine::Module& module, engine::Symbol argument,
                    std::int64_t needed);

/// The sites of `path` that are worth showing between a cause and its symptom.
std::vector<Site> chain_between(const Site& cause, std::vector<Site> path, const Site& symptom);

}  // namespace culprit::probes
