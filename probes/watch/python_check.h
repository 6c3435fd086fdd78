// Whether an interpreter can be watched, found by watching it.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace culprit::probes::watch {

struct PythonCheck {
  std::vector<std::pair<std::string, std::string>> facts;  ///< Its versions, and where its adapter is kept.
  std::string problem;  ///< Why it cannot be watched, and what to do. Empty if it can.
};

/// Has `python` run a program with a known fault, which must be found at its line. That leaves the adapter
/// in the cache, and a compile that failed before is tried again.
PythonCheck check_python(const std::string& python, const std::function<void(const std::string&)>& on_info);

}  // namespace culprit::probes::watch
