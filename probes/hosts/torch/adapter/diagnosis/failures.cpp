// The hooks for what the program raises.
#include <c10/util/ScopeExit.h>

#include <bit>

#include "bindings.h"

namespace culprit::probes::adapter {
namespace {

/// From the start of an `assert` or an `if` to the end of its condition: a file, and two lines with columns.
using Condition = std::tuple<std::u32string, std::pair<int, int>, std::pair<int, int>>;
/// Each is a culprit_watch.errors.Error, the first to be raised first.
using Errors =
    std::vector<std::tuple<std::string, Traceback, bool, std::optional<Traceback::value_type>, bool>>;

/// The last value that the program read there.
const Write* outcome_of(const History& history, const Condition& condition) {
  return history.last_before(history.now(), [&](const Write& write) {
    const Line* line = write.change == Change::Read ? innermost_line_at(write.site) : nullptr;
    const auto& [file, begin, end] = condition;
    return line != nullptr && line->number >= begin.first && std::pair(line->number, line->begin) < end &&
           line->file == file;
  });
}

void backward_failed(TorchHost& host, const std::vector<at::Tensor>& roots, const std::string& message) {
  host.in_place.explain(message, host.graph.failed_node.value_or(Forward{.site = host.graph.backward}),
                        roots);
  host.refusals.note_failed_backward(message, roots);
  if (!TorchHost::in_backward()) host.replicas.explain(nullptr, message);
}

/// With a `key`, the finding waits for the job to fail of that error.
void explain(TorchHost& host, const Errors& errors, const std::string& key) {
  const std::int64_t errors_before = host.debugger.errors_found;
  host.pending_error = key;
  const auto restore = c10::make_scope_exit([&] {
    host.pending_error.clear();
    if (!key.empty()) host.debugger.errors_found = errors_before;
  });
  for (const auto& [message, traceback, may_be_pytorchs, raised_at, speaks_of_nan] : errors) {
    if (host.refusals.explain_death(message, may_be_pytorchs ? traceback : Traceback())) return;
    const auto condition =
        raised_at ? host.program.ask<std::optional<Condition>>("statements.condition_of", *raised_at)
                  : std::nullopt;
    const Write* outcome = condition ? outcome_of(host.history(), *condition) : nullptr;
    if (outcome != nullptr && host.sinks.failed_test(Write(*outcome))) return;
    if (outcome == nullptr && speaks_of_nan &&
        host.sinks.failed_outside(host.sites.innermost_in(traceback).at_time_of(host.steps.now())))
      return;
  }
}

/// `checkpoint` is a culprit_watch.weights.RefusedKeys.
WeightsRefused refused_load(const CallSite& site, const py::handle& checkpoint) {
  const py::object keys = checkpoint.attr("keys");
  const auto read = [&](const char* kind) {
    std::vector<WeightsLoaded::Key> listed;
    for (const py::handle key : keys.attr(kind))
      listed.push_back({key.attr("name").cast<std::string>(), key.attr("shape").cast<Shape>()});
    return listed;
  };
  WeightsRefused load{site, {read("loaded"), read("missing"), read("unexpected")}};
  for (const py::handle misfit : checkpoint.attr("misfits")) {
    const auto [key, given, wanted] = misfit.cast<std::tuple<std::string, Shape, Shape>>();
    load.misfits.push_back({key, given, wanted});
  }
  return load;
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
                      .op = op.empty() ? nullptr : &op_named(op),
                      .marks = refusal.attr("checks_values").cast<bool>() ? kDistribution : Mark()};
  if (const py::object checkpoint = refusal.attr("checkpoint"); !checkpoint.is_none())
    return host.refusals.note_refused(refused_load(site.at_time_of(host.steps.now()), checkpoint));
  std::vector<Operand> operands;
  for (const at::Tensor& tensor : refusal.attr("operands").cast<std::vector<at::Tensor>>()) {
    if (is_plain(tensor)) operands.push_back({tensor});
  }
  host.refusals.note_refused(site.at_time_of(host.steps.now()), operands,
                             refusal.attr("container").cast<std::string>());
}

void note_compiled_call(TorchHost& host, const py::handle& place) {
  host.compiled_call = host.sites.line_at(place.cast<std::optional<Place>>());
}

}  // namespace

void bind_failures(HostClass& host_class) {
  host_class.def("backward_failed", guarded(backward_failed))
      .def("note_refusal", guarded(note_refusal))
      .def("explain", guarded(explain))
      .def("note_compiled_call", guarded(note_compiled_call))
      .def("has_found_error", [](const TorchHost& host) { return host.debugger.has_found_error(); });
}

}  // namespace culprit::probes::adapter
