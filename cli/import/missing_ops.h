#pragma once

#include <string>
#include <vector>

#include "engine/config/config.h"

namespace culprit::cli {

/// Each function, layer, tensor method and keyword in an imported config's modules that the engine lacks,
/// with the place of its first use. Types are unknown before a run, so `tensor_members` lists the attributes
/// that tracing saw used on tensors.
std::vector<std::string> missing_ops(const engine::Config& config,
                                     const std::vector<std::string>& tensor_members);

}  // namespace culprit::cli
