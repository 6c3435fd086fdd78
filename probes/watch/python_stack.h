// Reads another process's Python stack from its memory. That needs nothing of the process, which may be
// stuck in C++ with the GIL, stopped, or waiting for a disk, and cannot disturb it.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "probes/core/python_layout.h"

namespace culprit::probes::watch {

struct PythonFrame {
  std::string file, function;
  int line = 0;
};

/// Of its main thread, outermost first. Empty if the system does not let us read it.
std::vector<PythonFrame> python_stack(pid_t pid, const CulpritPythonLayout& layout);

}  // namespace culprit::probes::watch
