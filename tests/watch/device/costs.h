// What an op would cost on CUDA, and how it would behave there.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "work.h"

namespace sim {

/// Without namespace or overload, as in "add_".
std::string_view name_of(const c10::OperatorHandle& op);

/// The op's launches, and what it reads and writes of its arguments.
Work work_of(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

/// Whether the host has to wait for it: for a number, for the shape of its result, or to upload an index.
bool makes_host_wait(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

/// Whether its CUDA kernel checks values with an assert.
bool can_assert(const c10::OperatorHandle& op);

}  // namespace sim
