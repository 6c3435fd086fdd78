// Initial values. Each writes in place, outside any graph, and does nothing to None.
#pragma once

#include "engine/values/value.h"

namespace culprit::engine::init {

void constant(const Value& tensor, double value);
void uniform(const Value& tensor, double low, double high);
void normal(const Value& tensor, double mean, double deviation);
void xavier_uniform(const Value& tensor, double gain = 1);
void xavier_normal(const Value& tensor, double gain = 1);

/// Uniform within 1 / sqrt(fan), as most layers start.
void within_fan(const Value& tensor, std::int64_t fan);

/// How many inputs feed each output of a weight.
std::int64_t fan_in(const Tensor& weight);

}  // namespace culprit::engine::init
