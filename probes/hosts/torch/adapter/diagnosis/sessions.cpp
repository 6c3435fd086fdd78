// A session is what the rules judge as one run: a whole process, or one test, cell or `with` block of it.
#include "bindings.h"

namespace culprit::probes::adapter {
namespace {

/// What a device has yet to report came before any error of the program's, and may be its cause.
void catch_up(TorchHost& host) {
  host.guarded([&] {
    if (host.has_lost_device()) return host.readback.drain();
    host.readback.wait();
  });
  host.guarded([&] { host.monitor.settle(); });
}

void end_session(TorchHost& host, End end) {
  host.guarded([&] {
    host.steps.at_exit();
    host.sinks.at_exit();
    host.curves.flush();
  });
  host.guarded([&] {
    end.ran_out_of_data = host.has_run_out_of_data;
    end.saw_all_steps &= !host.optimizers.has_one_at_rest();
    if (host.is_cut_short)
      end = {.died = end.died, .saw_all_steps = false, .is_whole = false, .saw_all_code = false};
    host.debugger.emit(end);
  });
}

/// The history stays, and so does all that is known of the program's objects, since they go on being used.
void begin_session(TorchHost& host) {
  host.taints.start_afresh();
  ++host.session;
  host.session_began = host.history().now();
  host.debugger.restart();
  host.steps.start_afresh();
  host.parameters.forget_dead();
  host.monitor.start_afresh();
  host.curves.start_afresh();
  std::destroy_at(&host.sinks);
  std::construct_at(&host.sinks, host);
  host.refusals.forget();
  host.has_run_out_of_data = false;
  host.last_compiled_site = host.last_graph_replay = std::nullopt;
  host.program.ask<void>("hooks.forget_modules");
  // Weights that were loaded may be frozen on purpose.
  if (host.has_loaded_weights) host.debugger.emit(WeightsLoaded{{}, [] { return WeightsLoaded::Keys(); }});
}

void start_afresh(TorchHost& host, bool died) {
  catch_up(host);
  // A notebook may well have a backward() or two in one cell, and the step in the next.
  end_session(host, {.died = died, .saw_all_steps = host.steps.backward_passes() > 2});
  host.guarded([&] { begin_session(host); });
}

void stop(TorchHost& host, bool died) {
  if (host.is_stopped()) return;
  start_afresh(host, died);
  host.set_stopped(true);
}

/// What was known of the program's tensors and modes no longer holds.
void resume(TorchHost& host) {
  host.set_stopped(false);
  host.guarded([&] {
    for (const auto& [storage, entry] : host.storages.entries()) entry->last_write = kNoWrite;
    host.switched_at.clear();
    host.optimizers.note_gap();
    host.has_loaded_weights = true;
    host.taints.stop();
    begin_session(host);
  });
}

void finish(TorchHost& host, bool died) {
  end_session(host, {.died = died});
  if (host.has_lost_device() && !died && !host.debugger.has_found_error()) {
    host.guarded([&] {
      host.program.record("write", "unchecked",
                          py::arg("reason") = "the device failed, and the program went on");
    });
  }
  ++host.pauses;
}

void follow_learning(TorchHost& host) {
  host.debugger.follow_learning([&](const std::vector<std::string>& names) {
    const py::gil_scoped_acquire gil;
    host.program.record("write", "learning", py::arg("parameters") = names);
  });
}

}  // namespace

void bind_sessions(HostClass& host) {
  host.def("catch_up", catch_up)
      .def("start_afresh", start_afresh, py::arg("died") = false)
      .def("stop", stop, py::arg("died") = false)
      .def("resume", resume)
      .def("finish", finish)
      .def("steps_completed", [](const TorchHost& host) { return host.steps.completed(); })
      .def("cut_short", [](TorchHost& host) { host.is_cut_short = true; })
      .def("follow_learning", guarded(follow_learning));
}

}  // namespace culprit::probes::adapter
