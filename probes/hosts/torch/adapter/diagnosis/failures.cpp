// The hooks for what the program raises.
#include <c10/util/ScopeExit.h>

#include <bit>

#include "bindings.h"

namespace culprit::probes::adapter {
namespace {

/// An exception and those that it wraps, the first to be raised first.
using Errors = std::vector<std::pair<std::string, Traceback>>;

void backward_failed(TorchHost& host, const std::vector<at::Tensor>& roots, const std::string& message) {
  host.in_place.explain(message, host.graph.failed_node.value_or(Forward{.site = host.graph.backward}),
                        roots);
  host.refusals.note_failed_backward(message, roots);
  if (!TorchHost::in_backward()) host.replicas.explain(nullptr, message);
}

/// With a `key`, the finding waits for the job to fail of that error.
void explain(TorchHost& host, const Errors& errors, const std::string& key) {
  const bool had_error = host.debugger.has_found_error;
  host.pending_error = key;
  const auto restore = c10::make_scope_exit([&] {
    host.pending_error.clear();
    if (!key.empty()) host.debugger.has_found_error = had_error;
  });
  for (const auto& [message, traceback] : errors) {
    if (host.refusals.explain_death(message, traceback)) return;
  }
}

void explain_if_last(TorchHost& host, const Errors& errors, const std::string& key) {
  if (!host.refusals.has_moved_on()) explain(host, errors, key);
}

/// `refusal` is a culprit_watch.refusals.Refusal.
void note_refusal(TorchHost& host, const py::handle& refusal) {
  const auto line = [&](const char* name) {
    return host.sites.line_at(refusal.attr(name).cast<std::optional<Place>>());
  };
  const auto module = [&](const char* name) {
    return std::bit_cast<Handle>(refusal.attr(name).cast<std::uintptr_t>());
  };
  const auto op = refusal.attr("op").cast<std::string>();
  const CallSite site{.line = line("line"),
                      .library = line("library"),
                      .module = module("module"),
                      .model = module("model"),
                      .op = op.empty() ? nullptr : &op_named(op)};
  std::vector<Operand> operands;
  for (const at::Tensor& tensor : refusal.attr("operands").cast<std::vector<at::Tensor>>()) {
    if (is_plain(tensor)) operands.push_back({tensor});
  }
  host.refusals.note_refused(site.at_time_of(host.steps.now()), operands);
}

void note_compiled_call(TorchHost& host, const py::handle& place) {
  host.compiled_call = host.sites.line_at(place.cast<std::optional<Place>>());
}

}  // namespace

void bind_failures(HostClass& host_class) {
  host_class.def("backward_failed", guarded(backward_failed))
      .def("note_refusal", guarded(note_refusal))
      .def("explain", guarded(explain))
      .def("explain_if_last", guarded(explain_if_last))
      .def("note_compiled_call", guarded(note_compiled_call))
      .def("has_found_error", [](const TorchHost& host) { return host.debugger.has_found_error; });
}

}  // namespace culprit::probes::adapter
