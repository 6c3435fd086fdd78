#include "incident.h"

#include <torch/csrc/Dtype.h>
#include <torch/csrc/DynamicTypes.h>

#include <algorithm>
#include <set>

namespace culprit::adapter {
namespace {

const Line* shown_line(const Site& site) { return site.line != nullptr ? site.line : site.library; }

Site library_frame_of(Site site) {
  site.line = std::exchange(site.library, nullptr);
  return site;
}

}  // namespace

InPython::InPython() : set_compiler_(records.attr("set_compiler")), compiler_(set_compiler_(py::none())) {}

InPython::~InPython() {
  Py_XDECREF(PyObject_CallFunctionObjArgs(set_compiler_.ptr(), compiler_.ptr(), nullptr));
}

Incident::Incident(const char* rule, const Site& cause, const Site& symptom)
    : names_(program.attr("Names")()), lines_{shown_line(cause), shown_line(symptom)} {
  for (auto& [name, tensor] :
       names_.attr("tensors")().cast<std::vector<std::pair<std::string, at::Tensor>>>()) {
    if (is_plain(tensor)) state_.push_back({std::move(name), std::move(tensor)});
  }
  record_["rule"] = rule;
  record_["cause"] = describe(cause);
  record_["symptom"] = describe(symptom);
  record_["chain"] = chain_;
  record_["evidence"] = evidence_;
  passes(library_frame_of(cause), "the cause, inside a library");
  if (symptom.pass == Pass::Forward) passes(library_frame_of(symptom), "the symptom, inside a library");
}

void Incident::passes(const Site& site, const char* label) {
  const Line* line = shown_line(site);
  const auto same = [&](const Line* other) {
    return other != nullptr && other->number == line->number && other->file == line->file;
  };
  if (line == nullptr || std::ranges::any_of(lines_, same)) return;
  lines_.push_back(line);
  chain_.append(describe(site, label));
}

std::string Incident::name_of(StorageId storage) const {
  const auto found = std::ranges::find(state_, storage, [](auto& named) { return storage_of(named.tensor); });
  return found != state_.end() ? found->name : "";
}

void Incident::set_tensor(StorageId storage) {
  if (const std::string name = name_of(storage); !name.empty()) set("tensor", name);
}

void Incident::keep(const std::vector<NamedTensor>& tensors) {
  if (!saves_repros) return;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.is_cpu() || record_["rule"].cast<std::string>() != "device-assert")
      kept_[name.c_str()] = tensor;
  }
}

void Incident::write(const std::string& key, const char* kind) {
  records.attr("write_incident")(kind, key, record_, kept_);
}

py::dict Incident::describe(const Site& site, const char* label) const {
  constexpr const char* kPasses[] = {"forward", "backward", "update"};
  py::dict described;
  if (const Line* line = shown_line(site)) {
    const auto file = py::reinterpret_steal<py::str>(
        PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, line->file.data(), line->file.size()));
    described = records.attr("place")(file, line->number, line->begin, line->end);
  }
  described["module"] = names_.attr("path")(reinterpret_cast<std::uintptr_t>(site.module));
  described["op"] = site.op != nullptr ? site.op->name : "";
  described["pass"] = kPasses[static_cast<int>(site.pass)];
  described["step"] = site.step;
  described["label"] = label;
  return described;
}

std::string key_of(const char* rule, const Site& cause) {
  const Line* line = shown_line(cause);
  if (line == nullptr) return rule;
  return c10::str(rule, ":", std::hash<std::u32string>()(line->file), ":", line->number);
}

bool is_news(const std::string& key) {
  static auto& seen = *new std::set<std::string>;
  return seen.insert(key).second;
}

std::vector<NamedTensor> named_operands(const Call& call) {
  std::vector<NamedTensor> named;
  for (const Operand& operand : call.operands)
    named.push_back({c10::str("operand.", named.size()), operand.tensor});
  return named;
}

void write_progress() {
  const InPython python;
  records.attr("write")("progress", py::arg("steps") = steps_completed);
}

std::string dtype_name(at::ScalarType dtype) { return torch::getTHPDtype(dtype)->name; }

}  // namespace culprit::adapter
