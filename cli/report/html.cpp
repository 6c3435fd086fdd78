// One self-contained page: no script, and a policy that forbids it any request.
#include <fmt/core.h>

#include "cli/report/drawings.h"
#include "cli/report/excerpt.h"
#include "cli/report/formats.h"
#include "cli/report/printable.h"
#include "cli/report/rule_pages.h"
#include "probes/core/rank_log.h"
#include "probes/rules/non_finite/evidence.h"

namespace culprit::cli {
namespace {

using probes::Status;

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
)";

constexpr std::string_view kStyle =
#include "embedded/report.css.inc"
    ;

/// A sentence whose `quoted` parts are set as code.
Element prose(const Element& element, std::string_view text) {
  for (std::size_t open = text.find('`'); open != std::string_view::npos; open = text.find('`')) {
    const std::size_t close = text.find('`', open + 1);
    if (close == std::string_view::npos) break;
    element.text(text.substr(0, open)).add("code", text.substr(open + 1, close - open - 1));
    text.remove_prefix(close + 1);
  }
  return element.text(text);
}

Element remark(const Element& parent, std::string_view kind, std::string_view text) {
  const Element line = parent.add("p.remark");
  line.add("b", kind);
  return prose(line.text(" ").add("span"), text);
}

void add_excerpt(const Element& parent, const Site& site, Role role) {
  const Element block = parent.add(role == Role::Cause ? "div.excerpt cause" : "div.excerpt");
  block.add("div.place", place_of(site));
  if (!site.source.empty()) {
    const Excerpt excerpt = excerpt_of(site, 240);
    const Element code = block.add("pre", excerpt.before);
    code.add("mark", excerpt.marked);
    code.text(excerpt.after);
  }
  prose(block.add("div.label"), site.label);
}

void add_fix(const Element& parent, const probes::Fix& fix) {
  remark(parent, "help", help_text(fix));
  if (fix.edits.empty()) return;
  const Element diff = parent.add("pre.diff");
  for (const probes::TextEdit& edit : fix.edits) {
    if (!edit.file.empty()) diff.add("div.place", place_of({.file = edit.file, .line = edit.line}));
    for (const std::string_view line : lines_of(edit.removed)) diff.add("del", "- ").text(line);
    for (const std::string_view line : lines_of(edit.added)) diff.add("ins", "+ ").text(line);
  }
}

void add_table(const Element& parent, const probes::Json& object) {
  const Element list = parent.add("dl");
  for (const auto& item : object.items()) {
    if (item.key() == "preview" || item.key() == "layers" || item.key() == "lanes")
      continue;  // Drawn instead.
    const probes::Json& value = item.value();
    list.add("dt", item.key());
    list.add("dd", value.is_string()
                       ? value.get<std::string>()
                       : shortened(value.dump(-1, ' ', false, probes::Json::error_handler_t::replace), 1000));
  }
}

/// Of all rules' evidence, this has the most to draw, and it shares its sample's fields with the others.
void add_figures(const Element& parent, const probes::non_finite::Evidence& evidence) {
  const Element figures = parent.add("div.figures");
  const std::string sample = evidence.sample ? fmt::format("Sample {}", *evidence.sample) : "The sample";
  if (evidence.preview) draw_sample(figures, *evidence.preview, sample + ", with the bad values in red");
  if (const auto& growth = evidence.growth) {
    Plot plot{.title = "Growth of " + growth->tensor,
              .first_step = std::clamp<std::int64_t>(growth->first_step, 0, 1e15)};
    plot.curve.values = growth->magnitudes;
    draw_plot(figures, plot);
  }
  draw_layers(figures, evidence.layers);
}

/// The ranks side by side, down to the row in which they part.
void add_lanes(const Element& parent, const std::vector<probes::Lane>& lanes) {
  if (lanes.empty()) return;
  const Element table = parent.add("table.lanes"), head = table.add("tr");
  std::size_t rows = 0;
  for (const probes::Lane& lane : lanes) {
    head.add("th", probes::ranks_text(lane.ranks)).set("scope", "col");
    rows = std::max(rows, lane.calls.size());
  }
  for (std::size_t left = rows; left > 0; --left) {
    const Element row = table.add(left == 1 ? "tr.parted" : "tr");
    for (const probes::Lane& lane : lanes) {
      const Element cell = row.add("td");
      if (left > lane.calls.size()) continue;
      const auto& [collective, site] = lane.calls[lane.calls.size() - left];
      cell.add("code", collective);
      if (site)
        cell.add("div.place", fmt::format("line {}", site->line) + probes::phrase(", step {}", site->step));
    }
  }
}

void add_finding(const Element& parent, const Finding& finding) {
  const Element card = parent.add(fmt::format("article.card {}", name_of(finding.severity)));
  const Element tags = card.add("div.tags");
  tags.add("span.badge", name_of(finding.severity));
  tags.add("code", finding.rule);
  if (finding.in_baseline) tags.add("span.tag", *finding.in_baseline ? "in the baseline" : "new");
  tags.add("span.quiet", moment_of(finding));
  prose(card.add("h3"), finding.message);

  const std::vector<Stop> path = path_of(finding);
  draw_path(card, path);
  for (const auto& [site, role] : path) add_excerpt(card, site, role);
  add_lanes(card, probes::read_evidence<std::vector<probes::Lane>>(
                      finding.evidence.value("lanes", probes::Json())));
  for (const Site& site : finding.related) add_excerpt(card, site, Role::Between);
  for (const std::string& note : finding.notes) remark(card, "note", note);
  for (const probes::Fix& fix : finding.fixes) add_fix(card, fix);
  add_figures(card, probes::read_evidence<probes::non_finite::Evidence>(finding.evidence));

  const Element details = card.add("details");
  details.add("summary", "Evidence");
  prose(details.add("p"), page_of(finding.rule).summary());
  add_table(details, finding.evidence);
  details.add("p.quiet", "Fingerprint " + finding.fingerprint);
}

void add_failure(const Element& parent, const probes::Failure& failure) {
  const Element card = parent.add("article.card error");
  card.add("div.tags").add("span.badge", "could not diagnose");
  prose(card.add("h3"), failure.message);
  if (!failure.site.file.empty()) add_excerpt(card, failure.site, Role::Cause);
  if (!failure.help.empty()) remark(card, "help", failure.help);
}

/// Where on a curve, whose steps run through all epochs, the phase's first error surfaced.
std::optional<std::int64_t> fault_step(const Report& report, const std::string& phase,
                                       const probes::Curve& curve) {
  for (const Finding& finding : report.findings) {
    const Site& symptom = finding.symptom;
    // A script's sites have no phase.
    const bool is_in_phase = symptom.phase == phase || (symptom.phase.empty() && report.curves.size() == 1);
    if (finding.severity != Severity::Error || !is_in_phase || !symptom.step) continue;
    // An error ends the run, so one in a later epoch is at the curve's end.
    return symptom.epoch.value_or(0) == 0 ? *symptom.step : (std::ssize(curve.values) - 1) * curve.stride;
  }
  return std::nullopt;
}

void add_plots(const Element& parent, const Report& report) {
  const Element figures = parent.add("div.figures");
  const auto draw = [&](const std::string& phase, const std::string& name, const probes::Curve& curve) {
    draw_plot(figures,
              {.title = phase + ": " + name, .curve = curve, .fault_step = fault_step(report, phase, curve)});
  };
  for (const auto& [phase, curves] : report.curves) {
    for (const auto& [variable, curve] : curves) draw(phase, variable, curve);
  }
  for (const auto& [phase, curve] : report.gradient_norms) draw(phase, "gradient norm", curve);
}

void add_remarks(const Element& parent, const Report& report) {
  for (const Finding& finding : report.ignored) remark(parent, "ignored", ignored_text(finding));
  for (const Finding& finding : report.fixed.value_or(std::vector<Finding>()))
    remark(parent, "fixed", finding.rule + ": " + finding.message);
  for (const auto& [message, site] : report.undecided)
    remark(parent, "undecided", message + " (" + place_of(site) + ")");
  for (const std::string& place : stall_of(report)) remark(parent, "stalled", place);
  for (const std::string& gap : gaps_of(report)) remark(parent, "not checked", gap);
}

std::string_view tone_of(const Report& report) {
  if (report.status == Status::Error || has_any(report, Severity::Error)) return "error";
  return report.status == Status::Clean ? "clean" : "warning";
}

void add_report(const Element& section, const Report& report) {
  section.add("h2", report.subject);
  section.add(fmt::format("p.verdict {}", tone_of(report)), verdict_of(report));
  for (const Finding& finding : report.findings) add_finding(section, finding);
  if (report.failure) add_failure(section, *report.failure);
  add_remarks(section, report);
  add_plots(section, report);

  const Element details = section.add("details");
  details.add("summary", "Environment and probes");
  add_table(details, report.environment);
  probes::Json probes = probes::Json::object();
  for (const auto& [name, probe] : report.probes)
    probes[name] = probe.ran ? "checked" : "not checked: " + probe.reason;
  add_table(details, probes);
}

std::string anchor_of(const Report& report, Reports reports) {
  return fmt::format("report-{}", &report - reports.data());
}

void add_index(const Element& parent, Reports reports) {
  parent.add("p", verdict_of(reports));
  const Element list = parent.add("nav").add("ul");
  for (const Report& report : reports) {
    const Element item = list.add("li");
    item.add("a", report.subject).set("href", "#" + anchor_of(report, reports));
    item.add(fmt::format("span.verdict {}", tone_of(report)), verdict_of(report));
  }
}

}  // namespace

std::string render_html(Reports reports) {
  Markup page;
  page.root().add("title",
                  "culprit: " + (reports.size() == 1 ? reports.front().subject : verdict_of(reports)));
  const Element main = page.root().add("main");
  main.add("h1", "culprit");
  if (reports.size() > 1) add_index(main, reports);
  for (const Report& report : reports)
    add_report(main.add("section").set("id", anchor_of(report, reports)), report);
  return fmt::format("{}<style>\n{}</style>\n{}</html>\n", kHead, kStyle, page.as_html());
}

}  // namespace culprit::cli
