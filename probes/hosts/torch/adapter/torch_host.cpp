#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

thread_local bool holds_lock = false;

int raise_again(void* address) {
  const auto exception = py::reinterpret_steal<py::object>(static_cast<PyObject*>(address));
  PyErr_SetObject(py::type::handle_of(exception).ptr(), exception.ptr());
  return -1;
}

}  // namespace

bool is_device_error(const std::exception& error) {
  const std::string_view message = error.what();
  constexpr std::string_view kSticky[] = {
      "device-side assert", "illegal memory access", "illegal instruction", "misaligned address",
      "launch failure",     "launch timed out",      "uncorrectable"};
  return std::ranges::any_of(kSticky,
                             [&](auto words) { return message.find(words) != std::string_view::npos; });
}

TorchHost::Lock::Lock(TorchHost& host) : host_(host) {
  if (!host.mutex_.try_lock()) {
    const WithoutGil without_gil;
    host.mutex_.lock();
  }
  holds_lock = true;
}

TorchHost::Lock::~Lock() {
  holds_lock = false;
  host_.mutex_.unlock();
}

bool TorchHost::Lock::is_held() { return holds_lock; }

void TorchHost::lose_device() {
  has_lost_device_ = true;
  taints.stop();
}

void TorchHost::recover_from(const std::exception& error) noexcept {
  if (!is_device_error(error)) return report_internal_error(error);
  // The program will meet the same error. A check of ours that has landed may know its cause.
  lose_device();
  try {
    readback.drain();
    program.forget_answers();
  } catch (const std::exception& another) {
    report_internal_error(another);
  }
}

void TorchHost::report_internal_error(const std::exception& error) noexcept {
  try {
    const py::gil_scoped_acquire gil;
    const auto* raised = dynamic_cast<const py::error_already_set*>(&error);
    if (raised != nullptr && !raised->matches(PyExc_Exception)) {
      Py_AddPendingCall(raise_again, raised->value().inc_ref().ptr());
    } else if (!std::exchange(has_reported_error_, true)) {
      program.record("write", "trouble",
                     py::arg("reason") = std::string(error.what(), std::strcspn(error.what(), "\n")));
    }
  } catch (const std::exception& another) {
    std::fprintf(stderr, "culprit: %s\n", another.what());
  }
}

CallSite TorchHost::here(const Op* op, Pass pass) {
  CallSite site = sites.current().at_time_of(steps.now());
  site.op = op;
  site.pass = pass;
  return site;
}

WriteId TorchHost::last_write(const at::Tensor& tensor) {
  const WriteId& write = storages.of(tensor).last_write;
  if (write == kNoWrite) history().record(storages.info_of(tensor), Change::Found, steps.now());
  return write;
}

}  // namespace culprit::probes::adapter
