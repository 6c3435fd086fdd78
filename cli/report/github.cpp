#include <fmt/core.h>

#include "cli/report/excerpt.h"
#include "cli/report/formats.h"
#include "cli/report/markup.h"
#include "cli/report/printable.h"
#include "cli/report/repository.h"

namespace culprit::cli {
namespace {

/// GitHub drops a step summary of more than 1 MiB.
constexpr int kMostRows = 300, kWidestCell = 500, kLongestEdit = 1500;

std::string percent_encoded(std::string_view text, std::string_view special) {
  std::string encoded;
  for (const char letter : printable(text)) {
    encoded += special.find(letter) == std::string_view::npos ? std::string(1, letter)
                                                              : fmt::format("%{:02X}", letter);
  }
  return encoded;
}

std::string property(std::string_view text) { return percent_encoded(text, "%:,"); }

std::string annotation(Severity severity, const Site& site, const std::string& title,
                       std::span<const std::string> lines) {
  std::string command = fmt::format("::{} ", severity == Severity::Note ? "notice" : name_of(severity));
  if (!site.file.empty()) command += fmt::format("file={},", property(repository_path(site.file).native()));
  if (site.line > 0) command += fmt::format("line={0},endLine={0},", site.line);
  if (site.column > 0 && site.end_column > site.column) {
    command += fmt::format("col={},endColumn={},", site.column, site.end_column - 1);
  }
  command += "title=" + property(title) + "::";
  for (const std::string& line : lines)
    command += (&line == lines.data() ? "" : "%0A") + percent_encoded(line, "%");
  return command + '\n';
}

std::string annotation(const Finding& finding) {
  std::vector<std::string> lines{finding.message};
  const Site& symptom = finding.symptom;
  if (symptom.line > 0 && symptom.line != finding.cause.line)
    lines.push_back(place_of(symptom) + ": " + symptom.label);
  for (const probes::Fix& fix : finding.fixes) {
    lines.push_back("help: " + help_text(fix));
    std::ranges::move(script_edit_lines(fix), std::back_inserter(lines));
  }
  return annotation(finding.severity, finding.cause, "culprit: " + finding.rule, lines);
}

class SummaryTable {
 public:
  explicit SummaryTable(Element table) : table_(table) {
    const Element head = table_.add("tr");
    for (const char* title : {"Result", "Where", "What"}) head.add("th", title);
  }

  void add(const std::string& result, const std::string& where, const std::string& what,
           std::span<const std::string> edit = {}) {
    if (++rows_ > kMostRows) return;
    const Element row = table_.add("tr");
    row.add("td", result);
    row.add("td").add("code", shortened(where, kWidestCell));
    const Element cell = row.add("td", shortened(what, kWidestCell));
    std::string lines;
    for (const std::string& line : edit) lines += shortened(line, kWidestCell) + '\n';
    if (!lines.empty() && lines.size() <= kLongestEdit) cell.add("pre").lines(lines);
  }

  void add(std::string_view state, const Finding& finding, const std::string& remark,
           std::span<const std::string> edit = {}) {
    add(fmt::format("{}: {}", state, finding.rule), place_of(finding.cause), finding.message + remark, edit);
  }

  int rows_left_out() const { return std::max(rows_ - kMostRows, 0); }

 private:
  Element table_;
  int rows_ = 0;
};

}  // namespace

std::string render_annotations(Reports reports) {
  std::string text;
  for (const Report& report : reports) {
    for (const Finding& finding : report.findings) {
      if (counts(finding, Severity::Note)) text += annotation(finding);
    }
    if (const auto& failure = report.failure) {
      std::vector<std::string> lines{failure->message};
      if (!failure->help.empty()) lines.push_back("help: " + failure->help);
      text +=
          annotation(Severity::Error, failure->site, "culprit could not diagnose " + report.subject, lines);
    }
  }
  return text;
}

// The summary is Markdown, in which a block of HTML without blank lines is taken as it is.
std::string render_step_summary(Reports reports) {
  Markup html;
  html.root().add("h3",
                  "culprit: " + (reports.size() == 1 ? verdict_of(reports.front()) : verdict_of(reports)));
  SummaryTable table(html.root().add("table"));
  for (const Report& report : reports) {
    for (const Finding& finding : report.findings) {
      const probes::Fix best = finding.fixes.empty() ? probes::Fix() : finding.fixes.front();
      const std::string help = finding.fixes.empty() ? "" : ". Help: " + help_text(best);
      table.add(finding.in_baseline == true ? "in baseline" : name_of(finding.severity), finding, help,
                script_edit_lines(best));
    }
    if (report.failure) table.add("could not diagnose", report.subject, report.failure->message);
  }
  for (const Report& report : reports) {
    for (const Finding& finding : report.ignored)
      table.add("ignored", finding, ". Reason: " + finding.ignored_because);
    for (const Finding& finding : report.fixed.value_or(std::vector<Finding>()))
      table.add("fixed", finding, "");
    for (const std::string& gap : gaps_of(report)) table.add("not checked", report.subject, gap);
    if (report.findings.empty() && !report.failure)
      table.add(std::string(name_of(report.status)), report.subject, verdict_of(report));
  }
  if (table.rows_left_out() > 0)
    html.root().add("p", counted(table.rows_left_out(), "more row") + " would not fit.");
  return '\n' + html.as_html() + '\n';
}

}  // namespace culprit::cli
