#include "probes/watch/verdict.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/input_error.h"
#include "probes/core/rule.h"
#include "probes/rules/registry.h"
#include "probes/watch/job_curves.h"
#include "probes/watch/merge.h"

namespace culprit::probes::watch {
namespace {

using Words = std::vector<std::string>;

/// What an adapter checked if its record does not say, as those of format 1 need not.
const Words kFirstRules{"device-assert", "inplace-conflict", "eval-rnn-backward", "non-finite",
                        "graph-reuse",   "no-grad-path",     "leaf-inplace",      "invalid-op"};

/// The last record of a kind, and of a probe unless that is empty.
const Record* last_of(Records records, std::string_view kind, std::string_view probe = {}) {
  const Record* found = nullptr;
  for (const Record& record : records) {
    if (record.kind == kind && (probe.empty() || record.probe == probe)) found = &record;
  }
  return found;
}

std::string reason_in(const Record& record) {
  return record.fields.value("reason", "no reason was recorded");
}

Words command_in(const Record& launch) { return launch.fields.value("command", Words()); }

/// The flag, among those before the script, that makes Python ignore our hook.
std::string isolating_flag(const Words& command) {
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

/// Why one launch cannot be called clean, whatever it found.
std::optional<Failure> failure_of(Records records) {
  const Record *launch = last_of(records, "launch"), *exit = last_of(records, "exit");
  if (exit != nullptr && exit->fields.value("stopped", false))
    return Failure{"the program was stopped at an error, so the rest of its run went unchecked"};
  const auto gap = std::ranges::find(records, "unchecked", &Record::kind);
  if (gap != records.end()) return Failure{reason_in(*gap)};
  if (launch == nullptr) return Failure{"the folder of one launch has lost its first record"};
  if (const Record* unstarted = last_of(records, "unstarted")) return Failure{reason_in(*unstarted)};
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

ProbeStatus status_of(Records records, std::string_view probe, const char* absence) {
  if (const Record* refusal = last_of(records, "unattached", probe)) return {false, reason_in(*refusal)};
  return last_of(records, "attached", probe) != nullptr ? ProbeStatus() : ProbeStatus{false, absence};
}

void add_probes(Records records, Report& report) {
  const ProbeStatus torch = status_of(records, "torch", "no PyTorch process was attached");
  const Record* attached = last_of(records, "attached", "torch");
  const Words checked = attached != nullptr ? attached->fields.value("rules", kFirstRules) : Words();
  for (const std::string_view name : probe_names()) {
    const bool is_lacking = torch.ran && std::ranges::count(checked, name) == 0;
    report.probes.emplace(
        name, is_lacking ? ProbeStatus{false, "the culprit that watched did not have this rule"} : torch);
  }
  report.probes["cupti"] = status_of(records, "cupti", "the injection library was loaded by no CUDA process");
  if (report.probes["cupti"].ran) report.probes["device-assert"] = {};
}

void add_rank_probes(const RankLogs& logs, Report& report) {
  const std::string missing = ranks_text(logs.missing_ranks());
  for (const Rule* rule : all_rules()) {
    if (logs.is_empty() || rule->compare == nullptr || !rule->detectors.empty()) continue;
    report.probes[std::string(rule->name)] =
        missing.empty() ? ProbeStatus()
                        : ProbeStatus{false, "there is no log of " + missing + "; give all nodes one --dir"};
  }
}

void add_environment(Records records, Report& report) {
  Json& environment = report.environment;
  environment["version"] = version();
  environment["processes"] = Json::array();
  double start = HUGE_VAL;
  std::int64_t ops = 0;
  for (const Record& record : records) {
    if (record.kind == "launch") {
      start = std::min(start, record.time);
      environment["command"] = command_in(record);
      if (record.fields.contains("step_limit")) environment["step_limit"] = record.fields["step_limit"];
    } else if (record.kind == "attached") {
      Json process = {{"launch", record.launch}, {"pid", record.pid}, {"probe", record.probe}};
      if (record.fields.contains("rank")) process["rank"] = record.fields["rank"];
      environment["processes"].push_back(process);
      for (const char* library : {"torch", "python"}) {
        if (record.fields.contains(library)) environment["libraries"][library] = record.fields[library];
      }
    } else if (record.kind == "progress") {
      report.steps_completed =
          std::max(report.steps_completed, record.fields.value("steps", std::int64_t{0}));
      ops = std::max(ops, record.fields.value("ops", std::int64_t{0}));
    } else if (record
                   .incident) {  // Progress is recorded seldom, and a process may be killed after a finding.
      report.steps_completed = std::max(report.steps_completed, record.incident->symptom.step.value_or(0));
    } else if (record.kind == "exit" && !program_failed(report)) {
      environment["exit_status"] = record.fields.value("status", 0);
      if (record.fields.contains("signal")) environment["signal"] = record.fields["signal"];
      environment["stopped"] = record.fields.value("stopped", false);
    }
    report.seconds = std::max(report.seconds, record.time - start);
  }
  if (report.steps_completed == 0 && ops > 0) environment["ops"] = ops;
  for (const std::string& word : environment.value("command", Words())) {
    report.subject += (report.subject.empty() ? "" : " ") + word;
  }
}

void add_learning(Records records, Report& report) {
  for (const Record& record : records) {
    if (record.kind == "learning")
      report.learning.merge(record.fields.value("parameters", std::set<std::string>()));
  }
}

}  // namespace

Report report_on(Records records, const std::string& launch, const RankLogs& logs, const Stall& stall) {
  std::vector<Record> own;
  std::map<std::string, std::vector<Record>> launches;
  for (const Record& record : records) {
    if (launch.empty() || record.launch == launch)
      launches[record.launch].push_back(own.emplace_back(record));
  }
  Report report;
  add_environment(own, report);
  add_probes(own, report);
  add_learning(own, report);
  add_curves(own, report);
  add_rank_probes(logs, report);
  if (!stall.empty()) report.environment["stall"] = write_evidence(stall);
  for (Merged& merged : merge_findings(records)) report.findings.push_back(std::move(merged.finding));
  drop_explained(report.findings);
  refresh_status(report);

  std::optional<Failure> failure;
  bool interrupted = false;
  for (const auto& [name, its_records] : launches) {
    const Record* exit = last_of(its_records, "exit");
    if (exit != nullptr && exit->fields.value("interrupted", false)) {
      interrupted = true;
    } else if (!failure) {
      failure = failure_of(its_records);
    }
  }
  if (!failure && !interrupted) return report;
  if (!report.findings.empty() && report.findings.front().severity == Severity::Error) {
    report.environment["unchecked"] = failure ? failure->message : "the program was interrupted";
  } else {
    report.status = failure ? Status::Error : Status::Interrupted;
    report.failure = failure;
  }
  return report;
}

Report read_folder(const std::filesystem::path& folder) {
  std::vector<Record> records = RecordReader(folder).read_rest();
  if (records.empty()) {
    throw InputError(fmt::format("{} holds no records of culprit watch", folder.string()),
                     "give the folder that was `culprit watch --dir`");
  }
  RankLogs logs;
  logs.read_folder(folder);
  const std::string launch = records.back().launch;
  for (const Compared& compared : logs.compare()) {
    if (!compared.is_among(records)) records.push_back(make_record(launch, "incident", compared.fields()));
  }
  return report_on(records, {}, logs, read_stall(folder));
}

bool program_failed(const Report& report) {
  return report.environment.value("exit_status", Json(0)) != 0 &&
         report.environment.value("stopped", Json()) != true;
}

void fail_if_unchecked(Report& report) {
  const Json reason = report.environment.value("unchecked", Json());
  if (!reason.is_string()) return;
  report.status = Status::Error;
  report.failure = Failure{reason};
}

}  // namespace culprit::probes::watch
