#pragma once

#include "kernels/backend.h"

namespace culprit::testing {

/// One single-threaded CPU backend for all tests.
inline kernels::Backend& cpu() {
  static const auto backend = kernels::make_cpu_backend(1);
  return *backend;
}

}  // namespace culprit::testing
