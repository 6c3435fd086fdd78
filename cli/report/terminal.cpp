#include "cli/report/terminal.h"

#include <fmt/core.h>

#include <algorithm>

#include "cli/report/excerpt.h"
#include "cli/report/printable.h"

namespace culprit::cli {
namespace {

constexpr std::string_view kBold = "1", kRed = "1;31", kGreen = "1;32", kYellow = "1;33", kBlue = "1;34",
                           kCyan = "1;36";
constexpr std::string_view kRemoved = "31", kAdded = "32";

constexpr std::size_t kMostEditLines = 8, kMostScriptEditLines = 24;
constexpr std::size_t kMostUndecided = 5;

std::string_view color_of(Severity severity) {
  if (severity == Severity::Error) return kRed;
  return severity == Severity::Warning ? kYellow : kCyan;
}

/// Builds the text. Everything passes through paint(), which makes it printable.
class Page {
 public:
  explicit Page(TextStyle style, int last_line = 0)
      : style_(style), gutter_(std::max<std::size_t>(std::to_string(last_line).size(), 2)) {}

  std::string paint(std::string_view text, std::string_view color = {}) const {
    if (!style_.color || color.empty() || text.empty()) return printable(text);
    return fmt::format("\x1b[{}m{}\x1b[0m", color, printable(text));
  }

  void headline(std::string_view kind, std::string_view color, std::string_view message) {
    line(paint(kind, color) + paint(fmt::format(": {}", message), kBold));
  }

  void entry(std::string_view kind, std::string_view color, std::string_view message) {
    line(paint(kind, color) + ": " + paint(message));
  }

  void location(std::string_view arrow, const Site& site, const std::string& moment) {
    file_ = site.file;
    const std::string place = place_of(site);
    if (place.empty() && moment.empty()) return;
    line(fmt::format("{:{}}{} {}", "", gutter_, paint(arrow, kBlue),
                     paint(place + (place.empty() || moment.empty() ? "" : "   ") + moment)));
  }

  /// The site's line, underlined with `mark`. A line that was just shown is not shown again.
  void stretch(const Site& site, char mark, std::string_view color) {
    if (site.source.empty()) return unsourced(site, color);
    if (site.file != file_) location(":::", site, "");
    if (last_.line == 0 || site.file != last_.file) row("", "|", "");

    const Excerpt excerpt = excerpt_of(site, style_.width - static_cast<int>(gutter_) - 10);
    const bool shown = site.file == last_.file && site.line == last_.line && excerpt.line() == last_text_;
    if (!shown) row(std::to_string(site.line), "|", excerpt.line());
    const int indent = display_width(excerpt.before), length = std::max(display_width(excerpt.marked), 1);
    const std::string marks(length, shown && same_stretch(site, last_) ? ' ' : mark);
    underline(indent, marks, site.label, color);
    last_ = site;
    last_text_ = excerpt.line();
  }

  void remark(std::string_view kind, std::string_view text) {
    if (!text.empty()) row("", "=", paint(kind, kBold) + ": " + paint(text));
  }

  void edits(const probes::Fix& fix) {
    std::size_t lines = 0;
    for (const auto& edit : fix.edits) lines += lines_of(edit.removed).size() + lines_of(edit.added).size();
    if (lines > (edits_a_script(fix) ? kMostScriptEditLines : kMostEditLines))
      return row("", "|", "`culprit fix` shows this edit");
    for (const auto& edit : fix.edits) {
      if (!edit.file.empty() && edit.file != file_) location(":::", {.file = edit.file}, "");
      edit_lines(edit, edit.removed, '-', kRemoved);
      edit_lines(edit, edit.added, '+', kAdded);
    }
  }

  void line(const std::string& painted) { text_ += painted + '\n'; }
  std::string text() const { return text_; }

 private:
  void row(const std::string& number, std::string_view bar, const std::string& painted) {
    line(paint(fmt::format("{:>{}} {}", number, gutter_, bar), kBlue) + (painted.empty() ? "" : " ") +
         painted);
  }

  /// The label follows the marks if it fits, and else goes under them.
  void underline(int indent, const std::string& marks, const std::string& label, std::string_view color) {
    const std::string margin(indent, ' ');
    const int needed = static_cast<int>(gutter_ + marks.size()) + indent + display_width(label) + 4;
    if (label.empty() || needed <= style_.width || marks.size() < 8) {
      return row("", "|", margin + paint(label.empty() ? marks : marks + ' ' + label, color));
    }
    if (marks.front() != ' ') row("", "|", margin + paint(marks, color));
    row("", "|", margin + paint(label, color));
  }

  void unsourced(const Site& site, std::string_view color) {
    if (site.label.empty()) return;
    const std::string place = site.line > 0 || !site.pointer.empty() ? place_of(site) : site.kernel;
    row("", "|", paint(place.empty() ? "" : place + ": ") + paint(site.label, color));
  }

  void edit_lines(const probes::TextEdit& edit, std::string_view text, char sign, std::string_view color) {
    int number = edit.line;
    for (std::string_view changed : lines_of(text)) {
      // In a script, the indentation may be all that changes.
      if (edit.file.empty())
        changed.remove_prefix(std::min(changed.find_first_not_of(" \t"), changed.size()));
      // A fix for a file on one long line is no use as a diff.
      const std::string shown = shortened(changed, 300);
      line(paint(fmt::format("{:>{}} ", number++, gutter_), kBlue) +
           paint(fmt::format("{} {}", sign, shown), color));
    }
  }

  TextStyle style_;
  std::size_t gutter_;
  std::string text_, file_, last_text_;
  Site last_;
};

std::string one_line(const Finding& finding) {
  const std::string place = place_of(finding.cause);
  return finding.message + (place.empty() ? "" : " (" + place + ")");
}

std::string_view verdict_color(const Report& report) {
  if (report.status == probes::Status::Error || has_any(report, Severity::Error)) return kRed;
  return report.status == probes::Status::Clean ? kGreen : kYellow;
}

std::string render_outcome(const Report& report, TextStyle style) {
  Page page(style);
  for (const Finding& finding : report.findings) {
    if (finding.in_baseline == true)
      page.entry(fmt::format("in baseline[{}]", finding.rule), kYellow, one_line(finding));
  }
  for (const Finding& finding : report.ignored) {
    page.entry(fmt::format("ignored[{}]", finding.rule), kYellow, one_line(finding));
    page.remark("reason", finding.ignored_because);
  }
  for (const Finding& finding : report.fixed.value_or(std::vector<Finding>())) {
    page.entry(fmt::format("fixed[{}]", finding.rule), kGreen, finding.message);
  }
  const std::size_t listed = std::min(report.undecided.size(), kMostUndecided);
  for (const auto& [message, site] : std::span(report.undecided).first(listed)) {
    page.entry("undecided", kCyan, message + (site.line > 0 ? " (" + place_of(site) + ")" : ""));
  }
  if (listed < report.undecided.size()) {
    page.entry("undecided", kCyan,
               fmt::format("{} more, which --json lists", report.undecided.size() - listed));
  }
  for (const std::string& place : stall_of(report)) page.entry("stalled", kYellow, place);
  for (const std::string& gap : gaps_of(report)) page.entry("not checked", kCyan, gap);
  page.line("culprit: " + page.paint(report.subject) + ": " +
            page.paint(verdict_of(report), verdict_color(report)));
  return page.text();
}

}  // namespace

std::string render_text(const Finding& finding, TextStyle style) {
  const std::vector<Stop> path = path_of(finding);
  int last_line = 0;
  for (const Stop& stop : path) last_line = std::max(last_line, stop.site.line);
  for (const Site& site : finding.related) last_line = std::max(last_line, site.line);
  for (const auto& fix : finding.fixes) {
    for (const auto& edit : fix.edits) last_line = std::max(last_line, edit.line);
  }

  Page page(style, last_line);
  const std::string_view color = color_of(finding.severity);
  page.headline(fmt::format("{}[{}]", name_of(finding.severity), finding.rule), color, finding.message);
  page.location("-->", finding.cause, moment_of(finding));
  for (const auto& [site, role] : path)
    page.stretch(site, role == Role::Cause ? '^' : '-', role == Role::Cause ? color : kBlue);
  for (const Site& site : finding.related) page.stretch(site, '-', kBlue);
  for (const std::string& note : finding.notes) page.remark("note", note);
  for (const probes::Fix& fix : finding.fixes) {
    page.remark("help", help_text(fix));
    page.edits(fix);
  }
  return page.text() + '\n';
}

std::string render_text(const probes::Failure& failure, TextStyle style) {
  Page page(style, failure.site.line);
  page.headline("error", kRed, failure.message);
  page.location("-->", failure.site, moment_of(failure.site));
  page.stretch(failure.site, '^', kRed);
  page.remark("help", failure.help);
  return page.text() + '\n';
}

std::string render_text(const Report& report, TextStyle style, std::multiset<std::string> shown) {
  std::string text;
  for (const Finding& finding : report.findings) {
    if (!shown.extract(finding.fingerprint) && finding.in_baseline != true)
      text += render_text(finding, style);
  }
  if (report.failure) text += render_text(*report.failure, style);
  return text + render_outcome(report, style);
}

std::string render_diff(std::string_view diff, TextStyle style) {
  Page page(style);
  for (const std::string_view line : lines_of(diff)) {
    std::string_view color;
    if (line.starts_with("@@")) color = kBlue;
    if (line.starts_with('-')) color = kRemoved;
    if (line.starts_with('+')) color = kAdded;
    page.line(page.paint(line, color));
  }
  return page.text();
}

}  // namespace culprit::cli
