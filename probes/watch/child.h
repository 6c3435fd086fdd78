// The watched program as a process.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace culprit::probes::watch {

using Environment = std::map<std::string, std::string>;

/// It shares our terminal and process group, and gets the signals that are sent to us.
class Child {
 public:
  /// Runs `command` with `changes` to our environment, and with `error_output` as its standard error.
  /// Throws InputError if it cannot be started.
  Child(const std::vector<std::string>& command, const Environment& changes, int error_output);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// Becomes readable when there is something for attend() to do.
  int descriptor() const { return signals_; }

  /// Passes signals on. Once the program has ended, gives its status as waitpid() does.
  std::optional<int> attend();

  /// Signals the program and all its descendants, since a shell script would not pass it on.
  void signal_all(int signal) const;

  bool was_interrupted() const { return interrupted_; }

 private:
  pid_t pid_ = 0;
  int signals_ = -1;
  sigset_t old_mask_{};
  bool interrupted_ = false;
};

}  // namespace culprit::probes::watch
