#include "guard.h"

#include <mutex>

#include "incident.h"

namespace culprit::adapter {
namespace {

std::mutex* the_lock = new std::mutex;
thread_local bool holds_lock = false;

}  // namespace

Turn::Turn() {
  if (!the_lock->try_lock()) {
    std::optional<py::gil_scoped_release> released;
    if (PyGILState_Check() != 0) released.emplace();
    the_lock->lock();
  }
  holds_lock = true;
}

Turn::~Turn() {
  holds_lock = false;
  the_lock->unlock();
}

bool Turn::is_taken() { return holds_lock; }

void Turn::reset_after_fork() { the_lock = new std::mutex; }

void confess(const char* what) noexcept {
  try {
    const py::gil_scoped_acquire gil;
    if (is_news("trouble")) records.attr("write")("trouble", py::arg("reason") = what);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "culprit: %s\n", error.what());
  }
}

}  // namespace culprit::adapter
