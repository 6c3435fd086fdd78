#include "process.h"

#include <c10/util/Exception.h>
#include <unistd.h>

namespace sim {
namespace {

std::atomic<pid_t> owner = 0;

}  // namespace

void initialize() {
  refuse_bad_fork();
  owner = getpid();
}

bool is_initialized() { return owner == getpid(); }

bool is_bad_fork() { return owner != 0 && owner != getpid(); }

void refuse_bad_fork() { TORCH_CHECK(!is_bad_fork(), "Cannot re-initialize sim in forked subprocess"); }

}  // namespace sim
