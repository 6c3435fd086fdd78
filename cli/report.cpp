#include "cli/report/saved.h"
#include "cli/reporter.h"

namespace culprit::cli {
namespace {

class RenderSaved : public Command {
  Usage usage() override {
    return Usage{"report",
                 "Render a saved report again, in any format",
                 {"culprit report report.json", "culprit report report.json --html report.html"},
                 {{"REPORT", &source_, "What --json wrote"}}}
        .add(report_.options());
  }

  int run() override { return Reporter(report_, {&source_, 1}).report(load_reports(source_)); }

  std::string source_;
  ReportOptions report_;
};

}  // namespace

std::unique_ptr<Command> make_report_command() { return std::make_unique<RenderSaved>(); }

}  // namespace culprit::cli
