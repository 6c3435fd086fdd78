// The watched command as a tree of processes.
#pragma once

#include <optional>

#include "base/spawn.h"
#include "probes/watch/process_tree.h"

namespace culprit::probes::watch {

/// It shares our terminal and process group, and gets the signals that are sent to us.
class Child {
 public:
  /// Runs `command` with `changes` to our environment, and with `error_output` as its standard error.
  /// `prepare` is that of spawn(). Throws InputError if it cannot be started.
  Child(const std::vector<std::string>& command, const Environment& changes, int error_output,
        const std::function<void()>& prepare = {});
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// Becomes readable when there is something for attend() to do.
  int descriptor() const { return signals_; }

  /// Passes signals on, and collects the processes that have ended. Gives status().
  std::optional<int> attend();

  /// The command's process and its descendants, which may outlive it.
  const Processes& scan() { return tree_.scan(); }

  /// Signals all those, since a shell script would not pass it on, except the ones in `spared_group`.
  void signal_all(int signal, pid_t spared_group = -1);

  pid_t pid() const { return pid_; }
  /// Once the command has ended, its status as waitpid() gives it.
  std::optional<int> status() const { return status_; }
  bool was_interrupted() const { return interrupted_; }
  /// Whether the user has pressed Ctrl-C since the command ended. A shell's background jobs ignore that.
  bool was_abandoned() const { return abandoned_; }

 private:
  void release_signals();
  void forward(int signal);
  void replace_witness();

  std::optional<Standby> witness_;  ///< Holds, as pending, what is sent to our whole process group.
  ProcessTree tree_;
  pid_t pid_ = -1;
  int signals_ = -1;
  sigset_t old_mask_{};
  std::optional<int> status_;
  bool interrupted_ = false, abandoned_ = false;
};

}  // namespace culprit::probes::watch
