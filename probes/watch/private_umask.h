#pragma once

#include <sys/stat.h>

namespace culprit::probes::watch {

/// What is created while it lives is for our user alone. The program must not be started meanwhile.
class PrivateUmask {
 public:
  PrivateUmask() = default;
  PrivateUmask(const PrivateUmask&) = delete;
  PrivateUmask& operator=(const PrivateUmask&) = delete;
  ~PrivateUmask() { umask(old_); }

 private:
  mode_t old_ = umask(S_IRWXG | S_IRWXO);
};

}  // namespace culprit::probes::watch
