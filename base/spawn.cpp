#include "base/spawn.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <unistd.h>

#include <cstring>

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

}  // namespace

pid_t spawn(std::vector<std::string> command, const Environment& changes,
            const std::map<int, int>& descriptors, const sigset_t& blocked) {
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [its, ours] : descriptors) {
    if (its != ours) posix_spawn_file_actions_adddup2(&actions, ours, its);
  }
  std::vector<std::string> environment = environment_with(changes);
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
