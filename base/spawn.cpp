#include "base/spawn.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "base/input_error.h"

namespace culprit {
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

/// `start` returns only if it fails, and sets errno.
pid_t fork_and(const std::function<void()>& start) {
  struct {
    int number;
    char message[508];  ///< Together they fit one write to a pipe.
  } failure{};
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return -1;
  const pid_t pid = fork();
  if (pid == 0) {
    try {
      start();
      failure.number = errno;
    } catch (const std::exception& error) {
      fmt::format_to_n(failure.message, sizeof failure.message - 1, "{}", error.what());
    }
    _exit(write(ends[1], &failure, sizeof failure) > 0 ? 126 : 127);
  }
  close(ends[1]);
  const bool has_failed = pid > 0 && read(ends[0], &failure, sizeof failure) > 0;
  close(ends[0]);
  if (!has_failed) return pid;
  waitpid(pid, nullptr, 0);
  if (failure.number == 0) throw InputError(failure.message);
  errno = failure.number;
  return -1;
}

}  // namespace

pid_t spawn(std::vector<std::string> command, const Environment& changes,
            const std::map<int, int>& descriptors, const sigset_t& blocked,
            const std::function<void()>& prepare) {
  std::vector<std::string> environment = environment_with(changes);
  if (prepare) {
    return fork_and([&] {
      for (const auto& [its, ours] : descriptors) dup2(ours, its);
      prepare();
      sigprocmask(SIG_SETMASK, &blocked, nullptr);
      execvpe(command.front().c_str(), pointers_to(command).data(), pointers_to(environment).data());
    });
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [its, ours] : descriptors) {
    if (its != ours) posix_spawn_file_actions_adddup2(&actions, ours, its);
  }
  pid_t pid = -1;
  const int error = posix_spawnp(&pid, command.front().c_str(), &actions, &attributes,
                                 pointers_to(command).data(), pointers_to(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  errno = error;
  return error == 0 ? pid : -1;
}

Standby::Standby(const std::vector<std::string>& command, std::map<int, int> descriptors) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return;
  descriptors[STDIN_FILENO] = ends[0];
  lifeline_ = ends[1];
  sigset_t all;
  sigfillset(&all);
  pid_ = spawn(command, {}, descriptors, all);
  close(ends[0]);
}

Standby::~Standby() { close(lifeline_); }

}  // namespace culprit
