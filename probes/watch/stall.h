// The picture of a job that makes no progress: where each of its processes stands.
#pragma once

#include <filesystem>

#include "probes/watch/journal_reader.h"

namespace culprit::probes::watch {

/// Of one process, or of several that agree.
struct Whereabouts {
  std::string role;                   ///< "rank" or "process", or a DataLoader worker of either.
  std::vector<std::int64_t> numbers;  ///< Ranks, or else the ids of the processes.
  std::string state;                  ///< Empty for one that waits in the usual way.
  std::string place;                  ///< The user's frames of `stack`, and its innermost.
  std::string collective;             ///< The last.
  std::vector<std::string> stack;     ///< Outermost first.
  bool is_in_collective = false;      ///< Not a field. It waits inside that last one.

  void fields(auto&& field) {
    field("role", role, "");
    field("numbers", numbers, "");
    field("state", state, "");
    field("place", place, "");
    field("collective", collective, "");
    field("stack", stack, "");
  }
};

Whereabouts whereabouts_of(pid_t pid, const JournalReader& journal);

using Stall = std::vector<Whereabouts>;

/// Leaves it in a launch's folder for the other nodes. An empty one withdraws the last.
void publish_stall(const std::filesystem::path& launch, const Stall& stall);

/// Those of all launches that were published after `since`, with the processes that agree folded into one.
Stall read_stall(const std::filesystem::path& folder, double since = 0);

/// No more than fit a screen.
std::vector<std::string> lines_of(const Stall& stall);

}  // namespace culprit::probes::watch
