// The job's processes, as /proc shows them.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace culprit::probes::watch {

enum class Torch : std::uint8_t { NotLoaded, Hooked, Unhooked };

struct Process {
  pid_t parent = 0, group = 0;
  std::string name;
  bool busy = false;        ///< Running, or waiting for a disk.
  std::uint64_t stack = 0;  ///< Where its stack starts, which changes when it runs another program.
  Torch torch = Torch::NotLoaded;

  bool is_data_worker() const { return name == "pt_data_worker"; }
};

using Processes = std::map<pid_t, Process>;

/// Our descendants, but for those that were there before this object.
class ProcessTree {
 public:
  ProcessTree();

  void leave_out(pid_t pid) { others_.insert(pid); }

  /// Those that live now. It is cheap enough to call many times a second.
  const Processes& scan();

 private:
  std::set<pid_t> others_;
  Processes members_;
};

/// Empty once the process has ended.
std::vector<std::string> command_of(pid_t pid);

/// "running", "waiting for a disk", "stopped" or "dead". Empty for one that sleeps, or is gone.
std::string state_of(pid_t pid);

/// Whether a process that blocks `signal` has been sent it.
bool is_pending(pid_t pid, int signal);

}  // namespace culprit::probes::watch
