#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace culprit {

using Environment = std::map<std::string, std::string>;

/// Runs `command` with `changes` to our environment and with `blocked` as its signal mask. `descriptors` maps
/// its numbers to ours. Gives its pid, or -1 and sets errno. The new process calls `prepare` last before the
/// command starts; that takes a fork, so we must have one thread. What it throws comes back as InputError.
pid_t spawn(std::vector<std::string> command, const Environment& changes,
            const std::map<int, int>& descriptors, const sigset_t& blocked,
            const std::function<void()>& prepare = {});

/// A helper process whose standard input ends when this object does, even if we are killed. It starts with
/// all signals blocked.
class Standby {
 public:
  explicit Standby(const std::vector<std::string>& command, std::map<int, int> descriptors = {});
  Standby(const Standby&) = delete;
  Standby& operator=(const Standby&) = delete;
  ~Standby();

  /// -1 if it could not be started.
  pid_t pid() const { return pid_; }

 private:
  pid_t pid_ = -1;
  int lifeline_ = -1;
};

}  // namespace culprit
