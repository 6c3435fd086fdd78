// From a value in a batch to the sample that a person can look up.
#pragma once

#include "probes/hosts/engine/engine_host.h"

namespace culprit::probes {

/// For an element of a content that is a batch.
Datum datum_at(EngineHost& host, const Element& element);

/// A sample of the split that was in use then, as a whole.
Datum sample_in(EngineHost& host, const engine::Moment& when, std::int64_t sample);

/// Unset unless the batch holds floats.
std::optional<NanTrace::Peaks> peaks_of(EngineHost& host, const Content& batch);

}  // namespace culprit::probes
