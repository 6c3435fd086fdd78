// The Python half of the adapter: culprit_watch.names knows the program's objects, and culprit_watch.records
// writes for the supervisor. Any thread may call these, with or without the GIL.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "call.h"

namespace culprit::probes::adapter {

namespace py = pybind11;

/// Lets the program's other threads run during a wait.
class WithoutGil {
 public:
  WithoutGil() {
    if (PyGILState_Check() != 0) released_.emplace();
  }

 private:
  std::optional<py::gil_scoped_release> released_;
};

class Program {
 public:
  Program(py::object records, py::object names) : records_(records.release()), names_(names.release()) {}

  /// Calls a function of culprit_watch.records.
  template <class Result = void, class... Arguments>
  Result record(const char* function, Arguments&&... arguments) {
    const InPython python(*this);
    return records_.attr(function)(std::forward<Arguments>(arguments)...).template cast<Result>();
  }

  /// Calls a function of culprit_watch.names, or of another of its modules as "set_up.driver_of". Handles go
  /// as Python ids.
  template <class Result, class... Arguments>
  Result ask(const char* function, const Arguments&... arguments) {
    const InPython python(*this);
    has_asked_ = true;
    return function_named(function)(to_python(arguments)...).template cast<Result>();
  }

  bool is_parameter(const at::Tensor& tensor) { return ask<bool>("is_parameter", tensor); }
  /// The plain ones among the tensors that a function lists with their names.
  std::vector<NamedTensor> named_tensors(const char* function);

  /// The answers come from one search of the heap, which keeps the program's objects alive until this.
  void forget_answers();
  /// By storage. It is empty until someone fills it, and again after forget_answers().
  std::map<Handle, std::string> tensor_names;

 private:
  /// Takes the GIL, and sets aside a pending exception and torch.compile.
  class InPython {
   public:
    explicit InPython(const Program& program);
    InPython(const InPython&) = delete;
    InPython& operator=(const InPython&) = delete;
    ~InPython();

   private:
    py::gil_scoped_acquire gil_;
    py::error_scope pending_;
    Unobserved unobserved_;
    py::object set_compiler_, compiler_;
  };

  py::object function_named(std::string_view name) const;
  static std::uintptr_t to_python(Handle handle) { return reinterpret_cast<std::uintptr_t>(handle); }
  template <class T>
  static const T& to_python(const T& value) {
    return value;
  }

  py::handle records_, names_;
  bool has_asked_ = false;
};

}  // namespace culprit::probes::adapter
