// graph-reuse, no-grad-path, leaf-inplace and invalid-op. PyTorch raises these itself, and a program may
// expect and catch them, so they are reported only if it dies of them.
#pragma once

#include "graph.h"

namespace culprit::adapter::refusals {

void note_failed_call(const Call& call);
void note_failed_backward(const std::string& message, const std::vector<at::Tensor>& roots,
                          const Forward* node);

/// The program is ending with this exception.
void explain_death(const std::string& message, const Traceback& traceback);

}  // namespace culprit::adapter::refusals
