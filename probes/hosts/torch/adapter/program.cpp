#include "program.h"

namespace culprit::probes::adapter {

Program::InPython::InPython(const Program& program)
    : set_compiler_(program.records_.attr("set_compiler")), compiler_(set_compiler_(py::none())) {}

Program::InPython::~InPython() {
  Py_XDECREF(PyObject_CallFunctionObjArgs(set_compiler_.ptr(), compiler_.ptr(), nullptr));
}

py::object Program::function_named(std::string_view name) const {
  const std::size_t dot = name.find('.');
  if (dot == name.npos) return names_.attr(py::str(name));
  return py::module_::import(c10::str("culprit_watch.", name.substr(0, dot)).c_str())
      .attr(py::str(name.substr(dot + 1)));
}

std::vector<NamedTensor> Program::named_tensors(const char* function) {
  std::vector<NamedTensor> plain;
  for (auto& [name, tensor] : ask<std::vector<std::pair<std::string, at::Tensor>>>(function)) {
    if (is_plain(tensor)) plain.push_back({std::move(name), std::move(tensor)});
  }
  return plain;
}

void Program::forget_answers() {
  if (!has_asked_) return;
  ask<void>("forget");
  tensor_names.clear();
  has_asked_ = false;
}

}  // namespace culprit::probes::adapter
