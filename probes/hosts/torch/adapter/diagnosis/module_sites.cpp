#include "module_sites.h"

#include <c10/util/ScopeExit.h>

namespace culprit::probes::adapter {

void ModuleSites::note(Handle module, const CallSite& site) {
  auto* object = static_cast<PyObject*>(const_cast<void*>(module));
  if (object == nullptr) return;
  const py::gil_scoped_acquire gil;
#if PY_VERSION_HEX >= 0x030a0000
  // A collection would run the program's finalizers under our lock.
  const auto resume = c10::make_scope_exit([was_on = PyGC_Disable()] {
    if (was_on != 0) PyGC_Enable();
  });
#endif
  entries_[module] = {py::weakref(py::handle(object)), site};
}

std::optional<CallSite> ModuleSites::of(Handle module) const {
  const auto found = entries_.find(module);
  if (found == entries_.end()) return std::nullopt;
  const auto& [weak, site] = found->second;
  return reinterpret_cast<PyWeakReference*>(weak.ptr())->wr_object == module ? std::optional(site)
                                                                             : std::nullopt;
}

void ModuleSites::clear() {
  const py::gil_scoped_acquire gil;
  entries_.clear();
}

}  // namespace culprit::probes::adapter
