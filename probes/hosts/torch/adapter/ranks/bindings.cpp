// What culprit_watch.ranks calls.
#include "bindings.h"

#include <chrono>

namespace culprit::probes::adapter {
namespace {

double unix_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

void join_job(TorchHost& host) {
  host.is_rank = true;
  host.collectives.define_all_groups();
}

// A rank that leaves after an error of its own is no second fault.

void leave_groups(TorchHost& host, const std::vector<GroupTuple>& groups) {
  for (const GroupTuple& each : groups) {
    const GroupId group = host.collectives.number_of(each);
    if (group == kNoGroup || host.debugger.has_found_error()) continue;
    host.journal.change([&](Journal::Exchanges& all) { all.groups[group].destroyed_at = unix_seconds(); });
  }
}

void leave_job(TorchHost& host, bool has_failed) {
  if (!host.is_rank) return;
  host.collectives.define_all_groups();
  host.journal.change([&](Journal::Exchanges& all) {
    (has_failed || host.debugger.has_found_error() ? all.failed_at : all.finished_at) = unix_seconds();
  });
}

void note_wrapper(TorchHost& host, const py::handle& wrapper, const GroupTuple& group,
                  const std::vector<at::Tensor>& parameters, bool finds_unused) {
  host.replicas.note_wrapper(wrapper.ptr(), host.collectives.number_of(group), parameters, finds_unused);
}

void note_wrapper_forward(TorchHost& host, const py::handle& wrapper, bool reduces) {
  host.replicas.note_forward(wrapper.ptr(), reduces);
}

void note_no_sync(TorchHost& host, const py::handle& wrapper) { host.replicas.note_no_sync(wrapper.ptr()); }

void wrapper_failed(TorchHost& host, const py::handle& wrapper, const std::string& message) {
  host.replicas.explain(wrapper.ptr(), message);
}

}  // namespace

void bind_ranks(HostClass& host) {
  host.def("join_job", guarded(join_job))
      .def("leave_groups", guarded(leave_groups))
      .def("leave_job", guarded(leave_job))
      .def("note_wrapper", guarded(note_wrapper))
      .def("note_wrapper_forward", guarded(note_wrapper_forward))
      .def("note_no_sync", guarded(note_no_sync))
      .def("wrapper_failed", guarded(wrapper_failed));
}

}  // namespace culprit::probes::adapter
