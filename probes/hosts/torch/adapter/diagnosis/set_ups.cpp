// The calls that set a run up, and the host's answers on who made them. culprit_watch/set_up.py keeps the
// journal behind those.
#include <bit>

#include "bindings.h"
#include "probes/core/libraries.h"

namespace culprit::probes::adapter {
namespace {

CallSite site_at(TorchHost& host, const py::handle& place) {
  return CallSite{.line = host.sites.line_at(place.cast<Place>())}.at_time_of(host.steps.now());
}

void note_schedule(TorchHost& host, const py::handle& scheduler, const py::handle& optimizer,
                   const py::handle& settings, double rate) {
  ScheduleMade event{
      host.here(nullptr), scheduler.ptr(), optimizer.ptr(), Py_TYPE(scheduler.ptr())->tp_name, {}, rate};
  for (const py::handle name : settings)
    event.settings[name.cast<std::string>()] = settings[name].cast<double>();
  host.optimizers.note_schedule(optimizer, event);
}

/// `list_keys` gives culprit_watch.weights.Keys.
void note_load(TorchHost& host, const py::handle& list_keys, bool assigns) {
  const auto read = [&](const py::handle& listed) {
    std::vector<WeightsLoaded::Key> keys;
    for (const py::handle each : listed) {
      const auto key = py::reinterpret_borrow<py::tuple>(each);
      keys.push_back(
          {key[0].cast<std::string>(), key[1].cast<Shape>(), nullptr, key[3].cast<bool>() && !assigns});
      if (key[2].is_none()) continue;
      const auto parameter = key[2].cast<at::Tensor>();
      // With assign=True it is a new parameter, on memory that ops may have met before.
      const bool is_new = assigns && parameter.requires_grad();
      keys.back().parameter =
          is_new ? host.parameters.add(parameter) : host.parameters.add_for_now(parameter);
    }
    return keys;
  };
  host.has_loaded_weights = true;
  host.debugger.emit(WeightsLoaded{
      host.here(&op_named("load_state_dict")), [&] {
        const py::object keys = list_keys();
        return WeightsLoaded::Keys{read(keys.attr("loaded")), read(keys.attr("missing")),
                                   read(keys.attr("unexpected")), keys.attr("given").cast<std::int64_t>()};
      }});
}

void note_seed(TorchHost& host, int generator, const std::string& seed, const py::handle& place) {
  host.debugger.emit(Seeded{site_at(host, place), static_cast<Generator>(generator), seed});
}

/// `facts` is a culprit_watch.passes.Pass.
void note_pass(TorchHost& host, const py::handle& facts) {
  DataPass pass{.number = facts.attr("number").cast<std::int64_t>(),
                .site = host.here(nullptr),
                .dataset = facts.attr("dataset").ptr(),
                .shuffles = facts.attr("shuffles").cast<bool>(),
                .stacks_samples = facts.attr("stacks_samples").cast<bool>(),
                .sampler_epoch = facts.attr("sampler_epoch").cast<std::optional<std::int64_t>>()};
  if (!facts.attr("made_at").is_none()) pass.made_at = site_at(host, facts.attr("made_at"));
  host.batches.note_pass(pass);
}

void note_workers(TorchHost& host, std::int64_t number, const py::handle& listed) {
  std::vector<WorkersStarted::Stream> streams;
  for (const py::handle each : listed) {
    const auto stream = py::reinterpret_borrow<py::tuple>(each);
    streams.push_back(
        {stream[0].cast<std::int64_t>(), stream[1].cast<std::string>(), stream[2].cast<std::string>()});
  }
  if (const DataPass* pass = host.batches.pass(number)) host.debugger.emit(WorkersStarted{*pass, streams});
}

void note_group(TorchHost& host, const py::handle& optimizer, const py::handle& group) {
  host.optimizers.note_group(optimizer, group);
}

void note_mode(TorchHost& host, const py::handle& module, bool training) {
  host.switched_at.note(module.ptr(), host.here(&op_named(training ? "train" : "eval")));
}

void release(TorchHost& host, const at::Tensor& tensor) { host.parameters.release(tensor); }

std::vector<std::tuple<std::string, std::string_view>> set_up_calls(const TorchHost& /*host*/) {
  std::vector<std::tuple<std::string, std::string_view>> calls;
  for (const Library& library : libraries()) {
    for (const auto& [what, function] : library.calls) calls.emplace_back(name_of(what), function);
  }
  return calls;
}

}  // namespace

void bind_set_ups(HostClass& host) {
  host.def("note_schedule", guarded(note_schedule))
      .def("note_group", guarded(note_group))
      .def("note_mode", guarded(note_mode))
      .def("release", guarded(release))
      .def("set_up_calls", set_up_calls)
      .def("note_load", guarded(note_load))
      .def("note_seed", guarded(note_seed))
      .def("note_pass", guarded(note_pass))
      .def("note_workers", guarded(note_workers));
}

std::optional<EvalCall> TorchHost::eval_call(Handle module) {
  const auto [id, follows_train] =
      program.ask<std::pair<std::uintptr_t, bool>>("modes.evaluated_with", module);
  const auto subject = std::bit_cast<Handle>(id);
  const std::optional<CallSite> site = mode_set_at(subject);
  return site ? std::optional(EvalCall{*site, subject, follows_train}) : std::nullopt;
}

std::string TorchHost::random_state(Generator generator) {
  return program.ask<std::string>("generators.global_state", static_cast<int>(generator));
}

std::optional<CallSite> TorchHost::seeded_at(const CallSite& draw) {
  return ask_site("statements.seeded_at", place_of(draw.line));
}

std::optional<std::pair<std::int64_t, std::int64_t>> TorchHost::rounds_of_loop() {
  return program.ask<std::optional<std::pair<std::int64_t, std::int64_t>>>("loops.innermost");
}

std::optional<double> TorchHost::loss_scale() { return program.ask<std::optional<double>>("loss_scale"); }

std::vector<Handle> TorchHost::parameters_of(Handle module) {
  std::vector<Handle> handles;
  for (const at::Tensor& each : program.ask<std::vector<at::Tensor>>("parameters_of", module))
    handles.push_back(each.unsafeGetTensorImpl());
  return handles;
}

std::string TorchHost::driver_of(const CallSite& site) {
  return site.line != nullptr ? program.ask<std::string>("set_up.driver_of", place_of(site.line)) : "";
}

std::string TorchHost::last_driver() { return program.ask<std::string>("set_up.last_driver"); }

std::string TorchHost::package_of(const CallSite& site) {
  return site.library != nullptr ? program.ask<std::string>("places.package_at", place_of(site.library)) : "";
}

std::optional<SetUpCall> TorchHost::set_up(SetUp what, Handle module, double number) {
  if (what == SetUp::Data) {
    if (const std::optional<CallSite> site = batches.last_driven()) return SetUpCall{*site, last_driver()};
  }
  const auto noted = program.ask<std::optional<std::pair<Place, std::string>>>("set_up.call_behind",
                                                                               name_of(what), module, number);
  if (noted) return SetUpCall{{.line = sites.line_at(noted->first)}, noted->second};

  // Weights that were never cast have the type that they were built or loaded with.
  if (what != SetUp::Layer && !(what == SetUp::Precision && program.ask<bool>("set_up.is_half", module)))
    return std::nullopt;
  for (const std::uintptr_t layer : program.ask<std::vector<std::uintptr_t>>("set_up.layers_near", module)) {
    if (const std::optional<CallSite> built = built_at.of(std::bit_cast<Handle>(layer)))
      return SetUpCall{*built, package_of(*built)};
  }
  return std::nullopt;
}

}  // namespace culprit::probes::adapter
