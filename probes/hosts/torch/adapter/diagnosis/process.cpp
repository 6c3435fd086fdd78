// How a process comes by its host: it makes one, or inherits it in a fork.
#include <any>

#include "bindings.h"
#include "probes/rules/registry.h"

namespace culprit::probes::adapter {
namespace {

using Folders = std::vector<std::u32string>;

constexpr std::int64_t kHistoryLength = 1 << 16;

/// A child must not copy the adapter while another thread is changing it.
thread_local std::optional<TorchHost::Lock> fork_lock;

}  // namespace

TorchHost::TorchHost(Program program, Sites sites, bool saves_repros)
    : saves_repros(saves_repros),
      program(std::move(program)),
      sites(std::move(sites)),
      debugger(*this, all_rules(), kHistoryLength) {
  tape.copies_all = saves_repros;
  library_folders_ = this->program.ask<std::vector<std::string>>("places.library_folders");
  open_journal();
}

void TorchHost::open_journal() { journal.open(culprit_python_layout(), library_folders_); }

void TorchHost::after_fork() {
  // Freeing pinned memory calls the device, which ends a forked child. So every tensor that we hold gets a
  // second owner that lasts for good.
  static auto& inherited = *new std::vector<std::any>;
  inherited.emplace_back(std::tuple(batches, taints, sinks, readback, tape, monitor, refusals, repro));
  readback = {};
  monitor.start_afresh();
  curves.start_afresh();

  open_journal();
  if (!std::exchange(is_rank, false)) return;
  // These are left as they are, since a process group must not end in a child.
  new (&waypoints) Waypoints(*this);
  new (&collectives) Collectives(*this);
  new (&replicas) Replicas(*this);
}

void bind_process(HostClass& host_class) {
  host_class
      .def(py::init([](py::object records, py::object names, Folders framework, Folders libraries,
                       const py::type& module_class, bool saves_repros) {
        return new TorchHost(
            {std::move(records), std::move(names)},
            {std::move(framework), std::move(libraries), reinterpret_cast<PyTypeObject*>(module_class.ptr())},
            saves_repros);
      }))
      .def("observe", &TorchHost::observe)
      .def("rules", [](const TorchHost& host) { return host.debugger.checked(); })
      .def("before_fork",
           [](TorchHost& host) {
             if (!TorchHost::Lock::is_held()) fork_lock.emplace(host);
           })
      .def("after_fork", [](TorchHost& host, bool in_child) {
        if (in_child && fork_lock) host.after_fork();
        fork_lock.reset();
      });
}

}  // namespace culprit::probes::adapter
