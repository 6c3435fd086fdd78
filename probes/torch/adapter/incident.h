// Hands incidents to the Python half, which names things and writes them. See docs/incidents.md.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "call.h"

namespace culprit::adapter {

namespace py = pybind11;

/// The modules culprit_watch.records and culprit_watch.names.
inline py::handle records, program;

/// Whether the user asked for the operands of faulty ops to be kept.
inline bool saves_repros = false;

/// Lets us call Python from anywhere: it takes the GIL, and sets aside a pending exception and torch.compile.
class InPython {
 public:
  InPython();
  InPython(const InPython&) = delete;
  InPython& operator=(const InPython&) = delete;
  ~InPython();

 private:
  py::gil_scoped_acquire gil_;
  py::error_scope pending_;
  py::object set_compiler_, compiler_;
};

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

/// Holds the GIL while it lives, and is slow to make: it searches the heap for the program's modules.
class Incident {
 public:
  Incident(const char* rule, const Site& cause, const Site& symptom);

  template <class T>
  Incident& set(const char* key, const T& value) {
    evidence_[key] = value;
    return *this;
  }

  /// Adds a site to the chain, unless it is on a line that the incident has already.
  void passes(const Site& site, const char* label = "");

  /// The parameter or buffer that lives in a storage. Empty if none does.
  std::string name_of(StorageId storage) const;
  void set_tensor(StorageId storage);

  /// Keeps tensors for --save-repro.
  void keep(const std::vector<NamedTensor>& tensors);

  /// An incident with the `key` of an earlier one replaces it. `kind` is "incident", "provisional" (the
  /// rest of the step may show that it did no harm) or "lead" (it is for another process to judge).
  void write(const std::string& key, const char* kind = "incident");

  /// Every parameter and buffer of the program.
  const std::vector<NamedTensor>& state() const { return state_; }

  /// The program's objects, as a culprit_watch.names.Names.
  const py::object& names() const { return names_; }

 private:
  py::dict describe(const Site& site, const char* label = "") const;

  InPython python_;
  Unobserved unobserved_;
  py::object names_;
  std::vector<NamedTensor> state_;
  std::vector<const Line*> lines_;
  py::dict record_, evidence_, kept_;
  py::list chain_;
};

/// A key that is the same for every incident of a rule with this cause.
std::string key_of(const char* rule, const Site& cause);

/// True the first time that it is given a key, so that a fault in a loop is reported once.
bool is_news(const std::string& key);

/// The operands of a call, under the names that a repro gives them.
std::vector<NamedTensor> named_operands(const Call& call);

/// Records how many steps have been completed.
void write_progress();

std::string dtype_name(at::ScalarType dtype);

}  // namespace culprit::adapter
