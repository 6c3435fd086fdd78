#include "cli/output/reporter.h"
#include "cli/report/saved.h"

namespace culprit::cli {
namespace {

class Diff : public Command {
  Usage usage() override {
    Usage usage{
        "diff",
        "Show what is new and what is fixed between two saved reports",
        {"culprit diff main.json branch.json", "culprit diff main.json branch.json --loss-tolerance 0.05"},
        {{"OLD", &report_.known.baseline, "The baseline"},
         {"NEW", &newer_, "The report to compare with it"}}};
    usage.add(report_.options());
    std::erase_if(usage.options, [](const Option& option) { return option.flag() == "--baseline"; });
    return usage;
  }

  int run() override { return Reporter(report_, {&newer_, 1}).report(load_reports(newer_)); }

  std::string newer_;
  ReportOptions report_;
};

}  // namespace

std::unique_ptr<Command> make_diff_command() { return std::make_unique<Diff>(); }

}  // namespace culprit::cli
