#include "probes/watch/unchecked.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

namespace culprit::probes::watch {
namespace {

/// The flag, among those before the script, that makes Python ignore our hook.
std::string isolating_flag(const std::vector<std::string>& command) {
  auto word = std::ranges::find_if(command, [](const std::filesystem::path& path) {
    return path.filename().string().starts_with("python");
  });
  if (word == command.end()) return {};
  for (++word; word != command.end() && word->starts_with('-') && *word != "-c" && *word != "-m"; ++word) {
    const std::size_t letter = word->find_first_of("IESWX");
    if (letter != word->npos && std::strchr("IES", (*word)[letter]) != nullptr) return {'-', (*word)[letter]};
  }
  return {};
}

Failure nothing_attached(const Record& launch) {
  if (const std::string flag = isolating_flag(command_in(launch)); !flag.empty()) {
    return {fmt::format("the program was not watched: `python {}` skips culprit's hook", flag),
            "drop " + flag};
  }
  return {
      "the program was not watched: no process imported torch or used CUDA",
      "if one did, it lost PYTHONPATH on the way, as under python -I, -E or -S, sudo, ssh or a container; "
      "put `culprit watch --` inside that"};
}

std::string ending_of(const Record& exit) {
  const int signal = exit.fields.value("signal", 0);
  if (signal == 0) return fmt::format("exited with status {}", exit.fields.value("status", 0));
  return fmt::format("was killed by signal {} ({})", signal, strsignal(signal));
}

bool is_failure(const Record& exit) { return exit.fields.value("status", 0) != 0; }

/// A shell or a launcher may hide how a process ended. The command's own process has its status to tell that.
std::optional<Failure> hidden_death(Records records, const Record& exit) {
  std::map<std::int64_t, const Record*> running;
  const auto failure = [&](std::int64_t pid, const std::string& ending) {
    return Failure{fmt::format("{} (process {}) {}, although the command exited with status 0",
                               running[pid]->fields.value("program", "python"), pid, ending)};
  };
  for (const Record& record : records) {
    if (record.kind == "began" && record.pid != exit.pid) running[record.pid] = &record;
    if (record.kind != "ended" || !running.contains(record.pid)) continue;
    if (record.fields.contains("reason")) return failure(record.pid, reason_in(record));
    running.erase(record.pid);
  }
  if (running.empty()) return std::nullopt;
  return failure(running.begin()->first, "was killed or crashed");
}

}  // namespace

std::optional<Failure> why_unchecked(Records records) {
  const Record *launch = last_of(records, "launch"), *exit = last_of(records, "exit");
  if (exit != nullptr && exit->fields.value("stopped", false))
    return Failure{"the program was stopped at an error, so the rest of its run went unchecked"};
  const auto gap = std::ranges::find(records, "unchecked", &Record::kind);
  if (gap != records.end()) return Failure{reason_in(*gap)};
  if (launch == nullptr) return Failure{"the folder of one launch has lost its first record"};
  if (const Record* unstarted = last_of(records, "unstarted"))
    return Failure{reason_in(*unstarted), unstarted->fields.value("help", "")};
  const std::string host = launch->fields.value("host", "another host");
  if (exit == nullptr)
    return Failure{fmt::format("culprit watch on {} is still running, or was killed", host)};

  if (const Record* refusal = last_of(records, "unattached", "torch")) {
    return Failure{"PyTorch was not watched: " + reason_in(*refusal)};
  }
  if (last_of(records, "attached") == nullptr) {
    const Record* refusal = last_of(records, "unattached");
    Failure failure = refusal != nullptr ? Failure{"CUDA was not watched: " + reason_in(*refusal)}
                                         : nothing_attached(*launch);
    if (is_failure(*exit)) failure.message += "; it " + ending_of(*exit);
    return failure;
  }
  if (is_failure(*exit)) {
    return Failure{fmt::format("the program {} on {}", ending_of(*exit), host),
                   "its own output should say why"};
  }
  if (const Record* trouble = last_of(records, "trouble")) {
    return Failure{"part of the run went unchecked, through a fault in culprit: " + reason_in(*trouble)};
  }
  return hidden_death(records, *exit);
}

}  // namespace culprit::probes::watch
