#include "cli/output/reporter.h"
#include "cli/report/saved.h"
#include "probes/repair/script/propose.h"
#include "probes/watch/verdict.h"

namespace culprit::cli {
namespace {

class RenderSaved : public Command {
  Usage usage() override {
    return Usage{
        "report",
        "Render a saved report again, or merge what several nodes watched",
        {"culprit report report.json", "culprit report report.json --html report.html",
         "culprit report /shared/job"},
        {{"REPORT", &source_, "What --json wrote, or the folder of `culprit watch --dir`"},
         {"--python PATH", &python_,
          "For a folder: the interpreter that reads the source, to propose edits (default: python3)"}}}
        .add(report_.options());
  }

  int run() override {
    Reporter reporter(report_, {&source_, 1});
    if (!std::filesystem::is_directory(source_)) return reporter.report(load_reports(source_));
    Report report = probes::watch::read_folder(source_);
    // Never the interpreter that the records name, since they may be someone else's.
    probes::propose_script_fixes(python_, report.findings, nullptr,
                                 report.environment.value("command", std::vector<std::string>()));
    return reporter.report({std::move(report)});
  }

  std::string source_, python_ = "python3";
  ReportOptions report_;
};

}  // namespace

std::unique_ptr<Command> make_report_command() { return std::make_unique<RenderSaved>(); }

}  // namespace culprit::cli
