#pragma once

namespace culprit::engine {

/// Held by code that recurses as deep as a config tells it to, so that endless nesting is an InputError and
/// not a stack overflow. Such a walk can also take for ever, so it is where an interrupt is noticed.
class NestingGuard {
 public:
  NestingGuard();
  NestingGuard(const NestingGuard&) = delete;
  NestingGuard& operator=(const NestingGuard&) = delete;
  ~NestingGuard();
};

}  // namespace culprit::engine
