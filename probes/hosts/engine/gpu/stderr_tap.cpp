#include "probes/hosts/engine/gpu/stderr_tap.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace culprit::probes {

StderrTap::StderrTap()
    : original_(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)), diverted_(memfd_create("stderr", MFD_CLOEXEC)) {}

StderrTap::~StderrTap() {
  close(original_);
  close(diverted_);
}

void StderrTap::start() const {
  if (original_ >= 0) dup2(diverted_, STDERR_FILENO);
}

std::string StderrTap::stop() const {
  dup2(original_, STDERR_FILENO);
  std::string text(std::max<off_t>(lseek(diverted_, 0, SEEK_CUR), 0), '\0');
  if (text.empty()) return text;
  text.resize(std::max<ssize_t>(pread(diverted_, text.data(), text.size(), 0), 0));
  lseek(diverted_, 0, SEEK_SET);
  return text;
}

}  // namespace culprit::probes
