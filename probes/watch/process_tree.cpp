#include "probes/watch/process_tree.h"

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <sstream>

#include "probes/watch/backlog.h"

namespace culprit::probes::watch {
namespace {

std::string read_proc(pid_t pid, std::string_view file) {
  std::ostringstream text;
  text << std::ifstream(fmt::format("/proc/{}/{}", pid, file)).rdbuf();
  return text.str();
}

std::set<pid_t> all_other_pids() {
  std::set<pid_t> pids;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    if (const pid_t pid = std::atoi(entry.path().filename().c_str()); pid > 0) pids.insert(pid);
  }
  pids.erase(getpid());
  return pids;
}

std::optional<Process> read_process(pid_t pid) {
  // "PID (NAME) STATE PARENT GROUP ...", where the name may hold anything. proc(5) numbers them from 1.
  const std::string stat = read_proc(pid, "stat");
  const std::size_t name_begin = stat.find('(') + 1, name_end = stat.rfind(')');
  if (name_end == stat.npos) return std::nullopt;
  std::istringstream rest(stat.substr(name_end + 1));
  const std::vector<std::string> fields(std::istream_iterator<std::string>(rest), {});
  const auto field = [&](std::size_t number) { return fields.at(number - 3); };
  if (field(3) == "Z" || field(3) == "X") return std::nullopt;
  return Process{.parent = std::stoi(field(4)),
                 .group = std::stoi(field(5)),
                 .name = stat.substr(name_begin, name_end - name_begin),
                 .busy = field(3) == "R" || field(3) == "D",
                 .stack = std::stoull(field(28))};
}

/// The hook maps the backlog before PyTorch loads, and a fork inherits both.
Torch torch_in(pid_t pid) {
  const std::string maps = read_proc(pid, "maps");
  if (maps.find("/libtorch_python.so") == maps.npos) return Torch::NotLoaded;
  return maps.find(Backlog::kName) == maps.npos ? Torch::Unhooked : Torch::Hooked;
}

}  // namespace

ProcessTree::ProcessTree() : others_(all_other_pids()) {}

const Processes& ProcessTree::scan() {
  const std::set<pid_t> pids = all_other_pids();
  std::erase_if(others_, [&](pid_t pid) { return !pids.contains(pid); });
  Processes members;
  for (const pid_t pid : pids) {
    std::optional<Process> process = others_.contains(pid) ? std::nullopt : read_process(pid);
    if (!process) continue;
    const auto known = members_.find(pid);
    if (known != members_.end()) {
      if (known->second.stack == process->stack) process->torch = known->second.torch;
    } else if (process->parent != getpid() && !members.contains(process->parent) &&
               !members_.contains(process->parent)) {
      // If its parent has just ended, or is new and has a higher pid, the next scan decides.
      if (others_.contains(process->parent)) others_.insert(pid);
      continue;
    }
    if (process->torch == Torch::NotLoaded) {
      process->torch = torch_in(pid);
      // The list breaks off if the process ends while it is read, perhaps just before the backlog.
      if (process->torch == Torch::Unhooked) process->torch = torch_in(pid);
    }
    members.emplace(pid, std::move(*process));
  }
  members_ = std::move(members);
  return members_;
}

std::vector<std::string> command_of(pid_t pid) {
  std::istringstream text(read_proc(pid, "cmdline"));
  std::vector<std::string> words;
  for (std::string word; std::getline(text, word, '\0');) words.push_back(word);
  return words;
}

std::string state_of(pid_t pid) {
  const std::string stat = read_proc(pid, "stat");
  const std::size_t name_end = stat.rfind(") ");
  switch (name_end != stat.npos ? stat[name_end + 2] : 'S') {
    case 'R': return "running";
    case 'D': return "waiting for a disk";
    case 'T': return "stopped";
    case 'Z': return "dead";
    default: return "";
  }
}

bool is_pending(pid_t pid, int signal) {
  constexpr std::string_view kField = "\nShdPnd:";
  const std::string status = read_proc(pid, "status");
  const std::size_t at = status.find(kField);
  return at != status.npos &&
         (std::stoull(status.substr(at + kField.size()), nullptr, 16) >> (signal - 1)) & 1;
}

}  // namespace culprit::probes::watch
