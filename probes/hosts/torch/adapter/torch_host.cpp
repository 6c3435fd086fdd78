#include "torch_host.h"

#include <any>
#include <bit>

#include "probes/rules/registry.h"

namespace culprit::probes::adapter {
namespace {

constexpr std::int64_t kHistoryLength = 1 << 16;

thread_local bool holds_lock = false;

int raise_again(void* address) {
  const auto exception = py::reinterpret_steal<py::object>(static_cast<PyObject*>(address));
  PyErr_SetObject(py::type::handle_of(exception).ptr(), exception.ptr());
  return -1;
}

std::optional<CallSite> site_for(const std::unordered_map<Handle, CallSite>& sites, Handle module) {
  const auto found = sites.find(module);
  return found != sites.end() ? std::optional(found->second) : std::nullopt;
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

void TorchHost::after_fork() {
  // Freeing pinned memory calls the device, which ends a forked child. So every tensor that we hold gets a
  // second owner that lasts for good.
  static auto& inherited = *new std::vector<std::any>;
  inherited.emplace_back(std::tuple(batches, taints, sinks, readback, tape, monitor, repro));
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

std::optional<CallSite> TorchHost::mode_set_at(Handle module) { return site_for(switched_at, module); }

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
  return ModuleState{
      path, type, training, is_trained, site_for(built_at, module), std::bit_cast<Handle>(parent)};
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
