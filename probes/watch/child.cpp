#include "probes/watch/child.h"

#include <fmt/core.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "engine/config/input_error.h"

namespace culprit::probes::watch {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

std::vector<std::string> environment_with(const Environment& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!changes.contains({*entry, std::strcspn(*entry, "=")})) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : changes) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

/// Gives an errno.
int spawn(pid_t& pid, std::vector<std::string> command, std::vector<std::string> environment,
          int error_output, const sigset_t& mask) {
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &mask);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (error_output != STDERR_FILENO) posix_spawn_file_actions_adddup2(&actions, error_output, STDERR_FILENO);
  const int error = posix_spawnp(&pid, command.front().c_str(), &actions, &attributes,
                                 pointers_to(command).data(), pointers_to(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  return error;
}

std::vector<pid_t> descendants_of(pid_t root) {
  std::multimap<pid_t, pid_t> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    // "PID (NAME) STATE PARENT ...", where the name may hold anything.
    std::string stat;
    std::getline(std::ifstream(entry.path() / "stat"), stat, '\0');
    const std::size_t name_end = stat.rfind(") ");
    if (name_end == stat.npos || entry.is_symlink()) continue;
    children.emplace(std::stoi(stat.substr(name_end + 4)), std::stoi(stat));
  }
  std::vector<pid_t> found{root};
  for (std::size_t i = 0; i < found.size(); ++i) {
    for (auto [child, end] = children.equal_range(found[i]); child != end; ++child)
      found.push_back(child->second);
  }
  found.erase(found.begin());
  return found;
}

}  // namespace

Child::Child(const std::vector<std::string>& command, const Environment& changes, int error_output) {
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2})
    sigaddset(&handled, signal);
  std::signal(SIGCHLD, SIG_DFL);  // Were it ignored, the program's status would be thrown away.
  sigprocmask(SIG_BLOCK, &handled, &old_mask_);
  prctl(PR_SET_CHILD_SUBREAPER, 1);  // Orphans stay within reach of signal_all.

  signals_ = signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK);
  const int error =
      signals_ < 0 ? errno : spawn(pid_, command, environment_with(changes), error_output, old_mask_);
  if (error == 0) return;
  close(signals_);
  sigprocmask(SIG_SETMASK, &old_mask_, nullptr);
  throw engine::InputError(fmt::format("cannot run {}: {}", command.front(), std::strerror(error)));
}

Child::~Child() {
  close(signals_);
  sigprocmask(SIG_SETMASK, &old_mask_, nullptr);
}

std::optional<int> Child::attend() {
  for (signalfd_siginfo received{}; read(signals_, &received, sizeof received) == sizeof received;) {
    const auto signal = static_cast<int>(received.ssi_signo);
    interrupted_ |= signal == SIGINT || signal == SIGTERM || signal == SIGHUP;
    // The terminal's keys reach the whole process group, so the program has those already.
    const bool from_keyboard = received.ssi_code == SI_KERNEL && signal != SIGHUP;
    if (signal != SIGCHLD && !from_keyboard) kill(pid_, signal);
  }
  int status = 0;
  for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (ended == pid_) return status;
  }
  return std::nullopt;
}

void Child::signal_all(int signal) const {
  for (const pid_t process : descendants_of(getpid())) kill(process, signal);
}

}  // namespace culprit::probes::watch
