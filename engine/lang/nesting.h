#pragma once

#include "engine/config/input_error.h"

namespace culprit::engine {

/// Held by code that recurses as deep as a config tells it to, so that endless nesting is an error and
/// not a stack overflow.
class NestingGuard {
 public:
  NestingGuard() {
    if (depth_ == kLimit) {
      throw InputError("calls, modules or lists are nested more than " + std::to_string(kLimit) + " deep",
                       "look for a module or function that contains or calls itself");
    }
    ++depth_;
  }
  NestingGuard(const NestingGuard&) = delete;
  NestingGuard& operator=(const NestingGuard&) = delete;
  ~NestingGuard() { --depth_; }

 private:
  static constexpr int kLimit = 200;
  static inline thread_local int depth_ = 0;
};

}  // namespace culprit::engine
