#pragma once

#include <span>
#include <vector>

#include "probes/core/site.h"

namespace culprit::probes::cupti {

struct Frame {
  std::string object;    ///< The executable or library, without its folder.
  std::string function;  ///< Mangled.
  std::string file;      ///< Known only with debug information, as is the line.
  int line = 0;
};

/// The frames of this thread, innermost first. It reads debug information, so it is slow.
std::vector<Frame> current_stack();

/// The innermost of the program's own frames, from inside a CUPTI callback. If that is for the launch of
/// `kernel`, it passes over the stub that nvcc gives the kernel's name.
Site call_site(std::span<const Frame> stack, const std::string& kernel);

}  // namespace culprit::probes::cupti
