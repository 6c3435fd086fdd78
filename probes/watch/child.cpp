#include "probes/watch/child.h"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "base/input_error.h"
#include "probes/core/secrets.h"

namespace culprit::probes::watch {
namespace {

/// `timeout` and batch schedulers signal us first, and the rest of the group a moment later.
constexpr std::chrono::milliseconds kTimeToSignalTheGroup{50};

sigset_t set_of(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

bool asks_to_end(int signal) { return signal == SIGINT || signal == SIGTERM || signal == SIGHUP; }

/// As SIGHUP is under nohup. The program inherits that.
bool is_ignored(int signal) {
  struct sigaction action {};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

/// torchrun signals its ranks' trees itself. A DataLoader ends its workers, and if one is killed first it
/// raises an error, in the middle of the checkpoint that the program's handler is saving.
bool is_ended_by_pytorch(const Process& process, const Processes& all) {
  for (auto above = all.find(process.parent); above != all.end(); above = all.find(above->second.parent)) {
    if (process.is_data_worker() || above->second.name == "pt_elastic") return true;
  }
  return false;
}

}  // namespace

Child::Child(const std::vector<std::string>& command, const Environment& changes, int error_output,
             const std::function<void()>& prepare) {
  const sigset_t handled = set_of({SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2});
  std::signal(SIGCHLD, SIG_DFL);  // Were it ignored, the program's status would be thrown away.
  sigprocmask(SIG_BLOCK, &handled, &old_mask_);
  prctl(PR_SET_CHILD_SUBREAPER, 1);  // Orphans stay in the tree.
  replace_witness();

  signals_ = signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK);
  try {
    if (signals_ >= 0) pid_ = spawn(command, changes, {{STDERR_FILENO, error_output}}, old_mask_, prepare);
    const int error = errno;
    if (pid_ < 0) {
      const std::string program = mask_secrets(command).front();
      throw InputError(
          fmt::format("cannot run {}: {}", program, std::strerror(error)),
          program.ends_with(".py") ? "name the interpreter too: `-- python " + program + "`" : "");
    }
  } catch (const InputError&) {
    release_signals();
    throw;
  }
}

Child::~Child() { release_signals(); }

void Child::release_signals() {
  close(signals_);
  sigprocmask(SIG_SETMASK, &old_mask_, nullptr);
}

std::optional<int> Child::attend() {
  for (signalfd_siginfo received{}; read(signals_, &received, sizeof received) == sizeof received;) {
    const auto signal = static_cast<int>(received.ssi_signo);
    if (signal == SIGCHLD) continue;
    interrupted_ |= asks_to_end(signal) && !is_ignored(signal);
    abandoned_ |= signal == SIGINT && status_ && !is_ignored(signal);
    // The terminal's keys reach all that they should.
    const bool from_keyboard = received.ssi_code == SI_KERNEL && signal != SIGHUP;
    if (!from_keyboard) forward(signal);
    replace_witness();
  }
  int status = 0;
  for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (ended == pid_ && !status_) status_ = status;
  }
  return status_;
}

void Child::signal_all(int signal, pid_t spared_group) {
  const Processes& all = scan();
  for (const auto& [pid, process] : all) {
    if (signal == SIGKILL || (process.group != spared_group && !is_ended_by_pytorch(process, all)))
      kill(pid, signal);
  }
}

void Child::forward(int signal) {
  std::this_thread::sleep_for(kTimeToSignalTheGroup);
  const pid_t served_group = is_pending(witness_->pid(), signal) ? getpgrp() : -1;
  if (served_group > 0) {
    const sigset_t our_copy = set_of({signal});
    const timespec no_wait{};
    sigtimedwait(&our_copy, nullptr, &no_wait);
  }
  if (asks_to_end(signal)) {
    signal_all(signal, served_group);
  } else if (!status_ && getpgid(pid_) != served_group) {
    kill(pid_, signal);
  }
}

void Child::replace_witness() {
  witness_.emplace(std::vector<std::string>{"cat"});
  tree_.leave_out(witness_->pid());
}

}  // namespace culprit::probes::watch
