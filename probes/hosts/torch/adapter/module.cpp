// The Python module: what the hooks of culprit_watch call. None of it raises.
#include "bindings.h"

namespace culprit::probes::adapter {
namespace {

using Tensors = std::vector<at::Tensor>;
using Parts = std::vector<std::pair<std::string, at::Tensor>>;

/// `accumulates` is false for autograd.grad().
void before_backward(TorchHost& host, const Tensors& roots, bool accumulates) {
  // A checkpointed block runs a backward of its own, from values that are no loss.
  if (TorchHost::in_backward()) return host.replicas.note_checkpoint();
  Graph& graph = host.graph;
  static const Op& backward = op_named("backward");
  graph.backward = host.here(&backward, Pass::Backward);
  ++graph.backward_count;
  graph.failed_node.reset();
  host.parameters.note_old_gradients();
  host.steps.before_backward();
  if (host.is_rank) {
    host.collectives.set_backward(host.waypoints.visit());
    host.replicas.before_backward();
  }

  std::vector<TensorInfo> infos;
  bool is_scaled = false;
  for (const at::Tensor& root : roots) {
    if (!is_plain(root)) continue;
    const Write* write = host.history().at(host.last_write(root));
    is_scaled |= write != nullptr && write->site.has(kScaler);
    infos.push_back(host.storages.info_of(root));
  }
  if (accumulates) host.curves.note_losses(roots);
  host.monitor.before_backward(roots, is_scaled);
  host.sinks.before_backward(is_scaled);
  host.debugger.emit(Backward{graph.backward, infos});
  for (const at::Tensor& root : roots) {
    if (is_plain(root) && host.monitor.is_exact()) host.taints.check_loss(root, graph.backward);
  }
  graph.backward_start = host.history().now();
}

/// `returned` is what autograd.grad() gives.
void after_backward(TorchHost& host, Tensors returned) {
  if (TorchHost::in_backward()) return;
  if (Optimizers::Step* step = Optimizers::Step::current()) step->after_backward();
  const std::vector<Handle> parameters = host.parameters.with_gradients_since(host.graph.backward_start);
  std::erase_if(returned, std::not_fn(is_plain));
  const bool has_accumulated = returned.empty();
  host.monitor.after_backward(has_accumulated ? host.parameters.gradients() : returned, has_accumulated);
  host.curves.note_gradients(parameters);
  host.optimizers.recall_those_in_use();
  host.debugger.emit(GradientsAccumulated{host.graph.backward, parameters});
  if (!host.is_rank) return;
  host.replicas.after_backward(parameters);
  host.waypoints.end_round();
}

void note_step(TorchHost& host, const py::handle& optimizer) { host.optimizers.note_step(optimizer); }

void note_scaler_step(TorchHost& host, const py::handle& scaler, const py::handle& optimizer) {
  host.monitor.after_scaler_step();
  if (host.curves.has_loss()) host.optimizers.note_skipped_step(optimizer);
  if (!host.sinks.has_overflowed()) return;
  host.debugger.emit(
      OptimizerStep{.site = host.here(&op_named("step")), .optimizer = optimizer.ptr(), .skipped = true});
  host.sinks.after_skipped_step(scaler.attr("get_scale")().cast<double>());
}

void note_zero_grad(TorchHost& host) {
  static const Op& op = op_named("zero_grad");
  host.curves.note_zero_grad();
  host.debugger.emit(GradientsCleared{host.here(&op)});
}

void note_clipping(TorchHost& host, const std::string& function, WriteId since, double limit,
                   bool may_be_spent, const std::optional<at::Tensor>& norm) {
  if (norm) host.curves.note_clipping(*norm, limit, since);
  host.debugger.emit(GradientsClipped{host.here(&op_named(function)), since, limit, may_be_spent});
}

void note_empty_clipping(TorchHost& host, const std::string& function) {
  host.debugger.emit(
      GradientsClipped{.site = host.here(&op_named(function)), .may_be_spent = true, .raised = true});
}

void note_schedule_step(TorchHost& host, const py::handle& scheduler, double position, double rate) {
  const CallSite site = host.here(nullptr);
  host.debugger.emit(ScheduleStepped{site, scheduler.ptr(), position, rate});
  host.replicas.note_schedule(site);
}

std::vector<NamedTensor> plain_among(const Parts& parts) {
  std::vector<NamedTensor> tensors;
  for (const auto& [name, tensor] : parts) {
    if (is_plain(tensor)) tensors.push_back({name, tensor});
  }
  return tensors;
}

std::vector<Making> makings_in(TorchHost& host, std::int64_t loader, const Parts& parts) {
  std::vector<Making> makings;
  host.guarded([&] { makings = host.collations.makings_in(loader, plain_among(parts)); });
  return makings;
}

/// `given_at` is the line that gave the data, if a library's loop fetches it.
void note_batch(TorchHost& host, const Parts& parts, const std::vector<std::int64_t>& samples,
                const py::handle& dataset, std::int64_t loader, const py::handle& given_at, bool in_worker) {
  const std::vector<NamedTensor> tensors = plain_among(parts);
  host.has_run_out_of_data = false;
  host.monitor.before_batch();
  host.steps.note_forward(host.sites.current());
  CallSite site = host.here(&op_named("DataLoader"));
  if (!given_at.is_none()) {
    site.line = host.sites.line_at(given_at.cast<Place>());
    site.library = nullptr;
    site.marks |= kDriven;
  }
  const Batch& batch = host.batches.note_loaded(tensors, samples, dataset.ptr(), loader, site);
  if (host.is_rank) host.waypoints.note_batch(site, loader);
  if (!in_worker) return host.monitor.note_batch(batch, tensors);
  for (const auto& [name, tensor] : tensors) {
    if (host.taints.of(storage_of(tensor)) == nullptr) continue;
    host.taints.check_batch(tensor, batch);
    const Taint& taint = *host.taints.of(storage_of(tensor));
    if (taint.origin->kind == Origin::Kind::Op) host.sinks.leaves_process(taint, batch.site);
  }
}

void settle(TorchHost& host) { host.monitor.settle(); }

void note_graph_replay(TorchHost& host) {
  static const Op& replay = op_named("replay");
  if (const CallSite site = host.here(&replay); !site.has(kCompiled)) host.last_graph_replay = site;
}

}  // namespace
}  // namespace culprit::probes::adapter

PYBIND11_MODULE(culprit_adapter, module) {
  using namespace culprit::probes::adapter;
  HostClass host_class(module, "Host", py::module_local());
  bind_process(host_class);
  bind_sessions(host_class);
  bind_failures(host_class);
  bind_set_ups(host_class);
  bind_ranks(host_class);
  host_class.def("before_backward", guarded(before_backward))
      .def("after_backward", guarded(after_backward))
      .def("note_step", guarded(note_step))
      .def("note_scaler_step", guarded(note_scaler_step))
      .def("note_zero_grad", guarded(note_zero_grad))
      .def("writes", [](TorchHost& host) { return host.history().now(); })
      .def("note_clipping", guarded(note_clipping))
      .def("note_empty_clipping", guarded(note_empty_clipping))
      .def("note_schedule_step", guarded(note_schedule_step))
      .def("note_batch", guarded(note_batch))
      .def("makings_in", makings_in)
      .def("note_end_of_data", [](TorchHost& host) { host.has_run_out_of_data = true; })
      .def("note_graph_replay", guarded(note_graph_replay))
      .def("settle", guarded(settle))
      .def("pause", [](TorchHost& host, int change) { host.pauses += change; });
}
