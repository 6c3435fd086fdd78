#include "guard.h"

#include <mutex>

#include "incident.h"

namespace culprit::adapter {
namespace {

std::mutex the_lock;
thread_local bool holds_lock = false;

int raise_again(void* address) {
  const auto exception = py::reinterpret_steal<py::object>(static_cast<PyObject*>(address));
  PyErr_SetObject(py::type::handle_of(exception).ptr(), exception.ptr());
  return -1;
}

}  // namespace

Turn::Turn() {
  if (!the_lock.try_lock()) {
    std::optional<py::gil_scoped_release> released;
    if (PyGILState_Check() != 0) released.emplace();
    the_lock.lock();
  }
  holds_lock = true;
}

Turn::~Turn() {
  holds_lock = false;
  the_lock.unlock();
}

bool Turn::is_taken() { return holds_lock; }

void confess(const std::exception& error) noexcept {
  try {
    const InPython python;
    const auto* raised = dynamic_cast<const py::error_already_set*>(&error);
    if (raised != nullptr && !raised->matches(PyExc_Exception)) {
      Py_AddPendingCall(raise_again, raised->value().inc_ref().ptr());
    } else if (is_news("trouble")) {
      records.attr("write")("trouble",
                            py::arg("reason") = std::string(error.what(), std::strcspn(error.what(), "\n")));
    }
  } catch (const std::exception& another) {
    std::fprintf(stderr, "culprit: %s\n", another.what());
  }
}

}  // namespace culprit::adapter
