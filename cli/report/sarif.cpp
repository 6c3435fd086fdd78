// SARIF 2.1.0, with what GitHub code scanning needs.
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <sstream>

#include "cli/report/formats.h"
#include "cli/report/printable.h"
#include "cli/report/repository.h"
#include "cli/report/rule_pages.h"
#include "cli/report/saved.h"

namespace culprit::cli {
namespace {

using probes::Json;

/// SARIF reads braces as placeholders, and "[text](target)" as a link.
Json message(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    if (letter == '{' || letter == '}') escaped += letter;
    if (letter == '(' && escaped.ends_with(']')) escaped += ' ';
    escaped += letter;
  }
  return {{"text", escaped}};
}

Json artifact(const std::string& file) {
  const std::filesystem::path path = repository_path(file);
  std::string uri;
  for (const unsigned char byte : path.native()) {
    const bool plain =
        std::isalnum(byte) != 0 || std::string_view("/-._~").find(byte) != std::string_view::npos;
    uri += plain ? std::string(1, byte) : fmt::format("%{:02X}", byte);
  }
  if (path.is_absolute()) return {{"uri", "file://" + uri}};
  return {{"uri", uri}, {"uriBaseId", "%SRCROOT%"}};
}

int column_after(std::string_view line) { return static_cast<int>(printable_characters(line).size()) + 1; }

Json region(int line, int column, int end_line, int end_column) {
  return {{"startLine", line}, {"startColumn", column}, {"endLine", end_line}, {"endColumn", end_column}};
}

/// The site must have a file: GitHub refuses a whole upload for one location without.
Json location(const Site& site) {
  const int line = std::max(site.line, 1), column = std::max(site.column, 1);
  const int end =
      site.end_column > column ? site.end_column : std::max(column_after(site.source), column + 1);
  Json json;
  json["physicalLocation"] = {{"artifactLocation", artifact(site.file)},
                              {"region", region(line, column, line, end)}};
  if (!site.module.empty())
    json["logicalLocations"].push_back({{"fullyQualifiedName", site.module}, {"kind", "module"}});
  if (!site.label.empty()) json["message"] = message(site.label);
  return json;
}

/// The config, or the first script of a watched command, or else its program.
std::string main_file(const Report& report) {
  if (!report.environment.contains("processes") && !report.subject.empty()) return report.subject;
  std::istringstream words(report.subject);
  std::string program;
  for (std::string word; words >> word;) {
    if (word.ends_with(".py")) return word;
    if (program.empty()) program = std::filesystem::path(word).filename();
  }
  return program.empty() ? "unknown" : program;
}

/// The cause if it has a file, and otherwise the nearest site that has.
Site site_to_show(const Finding& finding, const Report& report) {
  if (!finding.cause.file.empty()) return finding.cause;
  if (!finding.symptom.file.empty()) return finding.symptom;
  for (const Site& site : finding.chain) {
    if (!site.file.empty()) return site;
  }
  return {.file = main_file(report), .module = finding.cause.module, .label = finding.cause.label};
}

Json replacement(const probes::TextEdit& edit) {
  const auto lines = static_cast<int>(std::ranges::count(edit.removed, '\n'));
  const int end_column = column_after(std::string_view(edit.removed).substr(edit.removed.rfind('\n') + 1));
  return {{"deletedRegion", region(edit.line, 1, edit.line + lines, end_column)},
          {"insertedContent", {{"text", edit.added}}}};
}

/// A line of a script in another encoding than UTF-8 loses characters on its way into JSON.
bool survives_as_text(const probes::TextEdit& edit) {
  return Json(edit.added).dump(-1, ' ', true, Json::error_handler_t::replace).find("\\ufffd") ==
         std::string::npos;
}

void add_fixes(const Finding& finding, const std::string& config, Json& result) {
  for (const probes::Fix& fix : finding.fixes) {
    if (fix.edits.empty() || !std::ranges::all_of(fix.edits, survives_as_text)) continue;
    Json changes = Json::array();
    for (const probes::TextEdit& edit : fix.edits) {
      const Json file = artifact(edit.file.empty() ? config : edit.file);
      if (changes.empty() || changes.back()["artifactLocation"] != file)
        changes.push_back({{"artifactLocation", file}});
      changes.back()["replacements"].push_back(replacement(edit));
    }
    result["fixes"].push_back({{"description", message(help_text(fix))}, {"artifactChanges", changes}});
  }
}

void add_path(const Finding& finding, Json& result) {
  const auto relate = [&](const Site& site) {
    Json& related = result["relatedLocations"];
    related.emplace_back(location(site))["id"] = related.size() + 1;
  };
  for (const auto& [site, role] : path_of(finding)) {
    if (site.file.empty()) continue;
    result["codeFlows"][0]["threadFlows"][0]["locations"].push_back(
        {{"location", location(site)}, {"importance", role == Role::Between ? "important" : "essential"}});
    if (role != Role::Cause) relate(site);
  }
  for (const Site& site : finding.related) {
    if (!site.file.empty()) relate(site);
  }
}

class SarifRun {
 public:
  void add(const Report& report) {
    for (const Finding& finding : report.findings) results_.push_back(result(finding, report));
    // GitHub opens an alert for every result, even one that has `suppressions`.
    for (const Finding& finding : report.ignored)
      notify("note", report.subject + ": ignored: " + ignored_text(finding));
    if (!probes::is_complete(report.status)) {
      successful_ = false;
      notify("error",
             report.subject + ": " + (report.failure ? report.failure->message : verdict_of(report)));
      if (report.failure && !report.failure->site.file.empty()) {
        notifications_.back()["locations"].push_back(location(report.failure->site));
      }
    }
    for (const std::string& gap : gaps_of(report)) notify("note", report.subject + ": not checked: " + gap);
  }

  Json json() const {
    Json run;
    run["tool"]["driver"] = {{"name", "culprit"}, {"semanticVersion", probes::version()}, {"rules", rules_}};
    run["invocations"].push_back(
        {{"executionSuccessful", successful_}, {"toolExecutionNotifications", notifications_}});
    run["columnKind"] = "unicodeCodePoints";
    run["results"] = results_;
    return run;
  }

 private:
  void notify(std::string_view level, const std::string& text) {
    notifications_.push_back({{"level", level}, {"message", message(text)}});
  }

  std::size_t rule_index(const Finding& finding) {
    const auto [entry, added] = rule_indices_.emplace(finding.rule, rules_.size());
    if (!added) return entry->second;
    const RulePage page = page_of(finding.rule);
    Json& rule = rules_.emplace_back(Json{{"id", finding.rule}});
    if (!page.markdown.empty()) {
      rule["shortDescription"] = rule["fullDescription"] = message(page.summary());
      rule["help"] = {{"text", page.guide()}, {"markdown", page.guide()}};
    }
    return entry->second;
  }

  Json result(const Finding& finding, const Report& report) {
    const Site site = site_to_show(finding, report);
    Json text = message(finding.message);
    if (!finding.fixes.empty())
      text = message(finding.message + ". Help: " + help_text(finding.fixes.front()));
    // GitHub tells alerts apart by the first of these fingerprints only.
    const int occurrence = ++occurrences_[site.file + finding.fingerprint];
    Json json{{"ruleId", finding.rule},
              {"ruleIndex", rule_index(finding)},
              {"level", name_of(finding.severity)},
              {"message", text},
              {"locations", Json::array({location(site)})},
              {"partialFingerprints",
               {{"primaryLocationLineHash", fmt::format("{}:{}", finding.fingerprint, occurrence)},
                {"culprit/v1", finding.fingerprint}}}};
    if (finding.in_baseline) json["baselineState"] = *finding.in_baseline ? "unchanged" : "new";
    add_path(finding, json);
    add_fixes(finding, report.subject, json);
    return json;
  }

  Json rules_ = Json::array(), results_ = Json::array(), notifications_ = Json::array();
  std::map<std::string, std::size_t> rule_indices_;
  std::map<std::string, int> occurrences_;
  bool successful_ = true;
};

}  // namespace

std::string render_sarif(Reports reports) {
  SarifRun run;
  for (const Report& report : reports) run.add(report);
  return json_text({{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"},
                    {"version", "2.1.0"},
                    {"runs", Json::array({run.json()})}});
}

}  // namespace culprit::cli
