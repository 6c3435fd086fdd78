#include "probes/watch/verdict.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/input_error.h"
#include "probes/core/rule.h"
#include "probes/rules/registry.h"
#include "probes/watch/job_curves.h"
#include "probes/watch/merge.h"
#include "probes/watch/unchecked.h"

namespace culprit::probes::watch {
namespace {

using Words = std::vector<std::string>;

/// What an adapter checked if its record does not say, as those of format 1 need not.
const Words kFirstRules{"device-assert", "inplace-conflict", "eval-rnn-backward", "non-finite",
                        "graph-reuse",   "no-grad-path",     "leaf-inplace",      "invalid-op"};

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
  if (logs.is_empty()) return;
  const std::string obstacle = logs.why_not_compared();
  for (const Rule* rule : all_rules()) {
    if (rule->compare != nullptr && rule->detectors.empty())
      report.probes[std::string(rule->name)] = {obstacle.empty(), obstacle};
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
    } else if (record.incident) {
      // Progress is recorded seldom, and a process may be killed after a finding.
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
      failure = why_unchecked(its_records);
    }
  }
  if (!failure && !interrupted) return report;
  if (std::ranges::any_of(report.findings, is_error)) {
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
