#include <fmt/core.h>

#include <algorithm>

#include "cli/report/formats.h"
#include "cli/report/markup.h"
#include "cli/report/printable.h"
#include "cli/report/terminal.h"

namespace culprit::cli {
namespace {

bool could_not_run(const Report& report) { return !probes::is_complete(report.status); }

/// CI systems merge cases of one name.
std::string unique_name(const Report& report, std::set<std::string>& taken) {
  const std::string subject = printable(report.subject);
  std::string name = subject;
  for (int copy = 2; !taken.insert(name).second; ++copy) name = fmt::format("{} ({})", subject, copy);
  return name;
}

void add_result(const Element& test, const Report& report, Severity least_failing) {
  const std::string text = render_text(report, {});
  const auto failing =
      std::ranges::find_if(report.findings, [&](const Finding& each) { return counts(each, least_failing); });
  if (could_not_run(report)) {
    const std::string message = report.failure ? report.failure->message : verdict_of(report);
    test.add("error").set("message", message).set("type", name_of(report.status)).lines(text);
  } else if (failing != report.findings.end()) {
    test.add("failure").set("message", failing->message).set("type", failing->rule).lines(text);
  } else {
    test.add("system-out").lines(text);
  }
}

}  // namespace

std::string render_junit(Reports reports, Severity least_failing) {
  int failures = 0, errors = 0;
  double seconds = 0;
  for (const Report& report : reports) {
    errors += could_not_run(report) ? 1 : 0;
    failures += !could_not_run(report) && has_any(report, least_failing) ? 1 : 0;
    seconds += report.seconds;
  }
  const auto with_totals = [&](const Element& element) {
    return element.set("name", "culprit")
        .set("tests", std::to_string(reports.size()))
        .set("failures", std::to_string(failures))
        .set("errors", std::to_string(errors))
        .set("time", fmt::format("{:.3f}", seconds));
  };

  Markup xml;
  const Element suite =
      with_totals(with_totals(xml.root().add("testsuites")).add("testsuite")).set("skipped", "0");
  std::set<std::string> names;
  for (const Report& report : reports) {
    const Element test = suite.add("testcase")
                             .set("name", unique_name(report, names))
                             .set("classname", "culprit")
                             .set("time", fmt::format("{:.3f}", report.seconds));
    add_result(test, report, least_failing);
  }
  return xml.as_xml();
}

}  // namespace culprit::cli
