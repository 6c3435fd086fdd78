// What the host does for a rule that has found something: it names things, and takes the verdict.
#include <bit>

#include "torch_host.h"

namespace culprit::probes::adapter {

void TorchHost::take(const Verdict& verdict) {
  constexpr const char* kKinds[] = {"incident", "incident", "provisional", "lead"};
  const Unobserved unobserved;
  curves.flush();  // `--stop` may end the process now.
  const std::string incident = incident_text(verdict);
  std::map<std::string, at::Tensor> kept;
  const Repro saved = std::exchange(repro, {});
  for (const auto& [name, tensor] : saved.tensors) kept[name] = tensor;
  const py::gil_scoped_acquire gil;
  const bool is_pending = !pending_error.empty();
  const auto standing = is_pending ? Verdict::Standing::RemoteOrigin : verdict.standing;
  std::string key = is_pending ? pending_error : verdict.key;
  // It must not replace the verdict of an earlier session.
  if (session > 0 && !key.empty() && standing != Verdict::Standing::RemoteOrigin)
    key += c10::str("#", session);
  program.record("write_incident", kKinds[static_cast<int>(standing)], key, incident, kept,
                 std::tuple(py::bytes(saved.script), py::bytes(saved.fault),
                            py::bytes(c10::DeviceTypeName(saved.device, /*lower_case=*/true))));
}

std::optional<CallSite> TorchHost::mode_set_at(Handle module) { return switched_at.of(module); }

bool TorchHost::is_on_gpu() const { return !std::ranges::all_of(parameters.alive(), &at::Tensor::is_cpu); }

Site TorchHost::describe(const CallSite& call) {
  Site site{.op = call.op != nullptr ? call.op->name : "", .pass = name_of(call.pass)};
  if (call.step >= steps.first()) site.step = call.step - steps.first();
  if (const Line* line = call.line == nullptr && compiled_call != nullptr
                             ? static_cast<const Line*>(compiled_call)
                             : line_at(call)) {
    site.line = line->number;
    // As numbers, since a file's name may hold what no encoding allows.
    const std::vector<std::uint32_t> file(line->file.begin(), line->file.end());
    std::tie(site.file, site.source, site.column, site.end_column) =
        program.record<std::tuple<std::string, std::string, int, int>>("place", file, line->number,
                                                                       line->begin, line->end);
  }
  if (call.module != nullptr) site.module = program.ask<std::string>("path_of", call.module);
  return site;
}

Site TorchHost::describe_line(Handle line) {
  Site site = describe({.line = line});
  site.pass.clear();
  site.step.reset();
  return site;
}

std::map<Handle, std::string> TorchHost::tensor_names() {
  std::map<Handle, std::string> names;
  for (const char* listing : {"state", "gradients", "tensor_variables"}) {
    for (const auto& [name, tensor] : program.named_tensors(listing)) names.emplace(storage_of(tensor), name);
  }
  return names;
}

std::string TorchHost::tensor_name(Handle storage) {
  if (program.tensor_names.empty()) program.tensor_names = tensor_names();
  return program.tensor_names[storage];
}

std::string TorchHost::variable_of(Handle object) { return program.ask<std::string>("variable_of", object); }

Handle TorchHost::module_at(std::string_view path) {
  return std::bit_cast<Handle>(program.ask<std::uintptr_t>("module_at", path));
}

std::optional<ModuleState> TorchHost::module(Handle module) {
  const auto state =
      program.ask<std::optional<std::tuple<std::string, std::string, bool, bool, std::uintptr_t>>>(
          "module_state", module);
  if (!state) return std::nullopt;
  const auto& [path, type, training, is_trained, parent] = *state;
  return ModuleState{path, type, training, is_trained, built_at.of(module), std::bit_cast<Handle>(parent)};
}

std::optional<std::int64_t> TorchHost::module_size(Handle module, std::string_view argument) {
  return program.ask<std::optional<std::int64_t>>("module_size", module, argument);
}

std::vector<std::string> TorchHost::poisoned() {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : program.named_tensors("state")) {
    // A model that an earlier session has left behind is no part of this one.
    const Storages::Entry* entry = storages.find(storage_of(tensor));
    const bool is_in_use =
        entry != nullptr && (entry->read_in == session || entry->last_write >= session_began);
    if (session > 0 && !is_in_use) continue;
    // A mask was never finite.
    const Taint* taint = taints.of(storage_of(tensor));
    if (!is_real(tensor) || !can_read(tensor) ||
        (taint != nullptr && taint->origin->is_deliberate && !taint->is_written))
      continue;
    if (!std::isfinite(worst_value(tensor))) names.push_back(name);
  }
  // From here on every op would be tainted, and no rule listens.
  if (!names.empty()) taints.stop();
  return names;
}

}  // namespace culprit::probes::adapter
