#include "probes/watch/stall.h"

#include <fstream>
#include <set>

#include "probes/core/rank_log.h"
#include "probes/core/wording.h"
#include "probes/watch/process_tree.h"
#include "probes/watch/python_stack.h"
#include "probes/watch/records.h"

namespace culprit::probes::watch {
namespace {

constexpr const char* kFile = "stall.log";
constexpr std::size_t kMostLines = 10, kMostOwnFrames = 4;

auto identity_of(const Whereabouts& each) {
  return std::tie(each.role, each.state, each.place, each.collective);
}

std::string frame_text(const PythonFrame& frame, bool in_full) {
  const std::string file = in_full ? frame.file : std::filesystem::path(frame.file).filename().string();
  return fmt::format("{}:{} in {}", file, frame.line, frame.function);
}

}  // namespace

Whereabouts whereabouts_of(pid_t pid, const JournalReader& journal) {
  Whereabouts found{journal.rank() ? "rank" : "process", {journal.rank().value_or(pid)}, state_of(pid)};
  std::vector<PythonFrame> stack = python_stack(pid, journal.python());
  std::erase_if(stack, [](const PythonFrame& frame) {
    return frame.file.find("/culprit_watch/") != std::string::npos;
  });
  // A forked worker still has the frames of its parent.
  const auto fork = std::ranges::find(stack, "_worker_loop", &PythonFrame::function);
  if (fork != stack.end()) stack.erase(stack.begin(), fork);
  std::vector<const PythonFrame*> own;
  for (const PythonFrame& frame : stack) {
    found.stack.push_back(frame_text(frame, true));
    if (journal.is_users(frame.file)) own.push_back(&frame);
  }
  const int own_line = own.empty() ? 0 : own.back()->line;
  if (!stack.empty() && (own.empty() || own.back() != &stack.back())) own.push_back(&stack.back());
  for (const PythonFrame* frame : std::span(own).last(std::min(own.size(), kMostOwnFrames)))
    found.place += (found.place.empty() ? "" : " > ") + frame_text(*frame, false);

  const auto snapshot = journal.rank() ? journal.snapshot(0) : std::nullopt;
  const GroupLog* group = snapshot ? snapshot->last_used : nullptr;
  const Collective* last = group != nullptr ? group->at(group->count - 1) : nullptr;
  if (last == nullptr) return found;
  const Waypoint* waypoint = snapshot->details.waypoint(last->waypoint);
  const int line = waypoint != nullptr ? waypoint->stack.back().line : 0;
  found.collective = fmt::format("number {}, {}", group->count, text_of(*last)) +
                     (line > 0 ? fmt::format(" on line {}", line) : "") +
                     phrase(" in step {}", group->step_at(group->count - 1));
  found.is_in_collective = line > 0 && line == own_line &&
                           (stack.back().file.ends_with("/distributed_c10d.py") ||
                            stack.back().function == "_engine_run_backward");
  return found;
}

void publish_stall(const std::filesystem::path& launch, const Stall& stall) {
  std::error_code error;
  if (stall.empty()) {
    remove(launch / kFile, error);
  } else {
    replace_lines(launch / kFile, {Json{{"time", unix_time()}, {"processes", write_evidence(stall)}}});
  }
}

Stall read_stall(const std::filesystem::path& folder, double since) {
  Stall all, folded;
  for (const std::filesystem::path& launch : entries_of(folder)) {
    std::string line;
    std::getline(std::ifstream(launch / kFile), line);
    Json published = parse_record(line);
    if (published.is_object() && read_evidence<double>(published["time"]) > since)
      read_evidence(published["processes"], all);
  }
  std::ranges::stable_sort(all, {}, identity_of);
  for (Whereabouts& each : all) {
    if (folded.empty() || identity_of(folded.back()) != identity_of(each)) {
      folded.push_back(std::move(each));
    } else {
      folded.back().numbers.insert(folded.back().numbers.end(), each.numbers.begin(), each.numbers.end());
    }
  }
  for (Whereabouts& each : folded) {
    const std::set distinct(each.numbers.begin(), each.numbers.end());
    each.numbers.assign(distinct.begin(), distinct.end());
  }
  // The few that stand apart are mostly what the many wait for.
  std::ranges::stable_sort(folded, {}, [](const Whereabouts& each) {
    return std::tuple(each.role != "rank", each.numbers.size(), each.numbers);
  });
  return folded;
}

std::vector<std::string> lines_of(const Stall& stall) {
  std::vector<std::string> lines;
  for (const Whereabouts& each : std::span(stall).first(std::min(stall.size(), kMostLines))) {
    lines.push_back(ranks_text(each.numbers, each.role) + phrase(" ({})", each.state) +
                    phrase(": {}", each.place) + phrase("; last collective: {}", each.collective));
  }
  if (stall.size() > kMostLines)
    lines.push_back(fmt::format("and {} more places, which --json lists", stall.size() - kMostLines));
  return lines;
}

}  // namespace culprit::probes::watch
