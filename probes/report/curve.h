#pragma once

#include "probes/report/report.h"

namespace culprit::probes {

/// What a script's curves hold beside its loss.
inline constexpr const char* kMeasures[] = {"learning_rate", "memory_bytes", "gradient_norm_before_clipping"};

/// Enters the value of a step, counted from 0, if the curve keeps that. Steps that were left out become NaN.
void add_point(Curve& curve, std::int64_t step, double value);

}  // namespace culprit::probes
