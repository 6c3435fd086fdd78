// The ops that allocate, view or resize a tensor. None is a launch.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace sim {

bool is_layout_op(const c10::OperatorHandle& op);

}  // namespace sim
