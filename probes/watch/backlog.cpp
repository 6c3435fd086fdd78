#include "probes/watch/backlog.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <system_error>

namespace culprit::probes::watch {

Backlog::Backlog() : memory_(memfd_create(kName, MFD_CLOEXEC)) {
  if (memory_ < 0 || ftruncate(memory_, kSize) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot share memory with the program");
  }
}

Backlog::~Backlog() { close(memory_); }

std::string Backlog::path() const { return fmt::format("/proc/{}/fd/{}", getpid(), memory_); }

bool Backlog::is_empty() const {
  std::string bytes(kSize, '\0');
  return pread(memory_, bytes.data(), kSize, 0) > 0 && bytes.find_first_not_of('\0') == bytes.npos;
}

}  // namespace culprit::probes::watch
