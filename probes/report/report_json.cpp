// Reports to and from JSON. schemas/report.schema.json describes the document.
#include <fmt/core.h>

#include "probes/report/report.h"

namespace culprit::probes {
namespace {

constexpr int kSchemaVersion = 1;

template <class Enum>
Enum named(const Json& json, std::initializer_list<Enum> values) {
  const auto name = json.get<std::string>();
  for (const Enum value : values) {
    if (name_of(value) == name) return value;
  }
  throw std::invalid_argument(fmt::format("\"{}\" is no status or severity", name));
}

/// What is at `key`, or null, over which a loop runs no times.
const Json& member(const Json& json, const std::string& key) {
  static const Json kNothing;
  return json.contains(key) ? json.at(key) : kNothing;
}

Json fix_to_json(const Fix& fix) {
  Json json{{"description", fix.description}};
  if (!fix.patch.is_null()) json["patch"] = fix.patch;
  json["verified"] = fix.verified;
  for (const TextEdit& edit : fix.edits) {
    json["edits"].push_back({{"line", edit.line}, {"removed", edit.removed}, {"added", edit.added}});
    if (!edit.file.empty()) json["edits"].back()["file"] = edit.file;
  }
  return json;
}

Fix fix_from_json(const Json& json) {
  Fix fix{json.at("description"), member(json, "patch"), json.value("verified", false)};
  for (const Json& edit : member(json, "edits")) {
    fix.edits.push_back({edit.at("line"), edit.at("removed"), edit.at("added"), edit.value("file", "")});
  }
  return fix;
}

Json values_to_json(const Curve& curve) {
  Json values = Json::array();
  for (const double value : curve.values) values.push_back(json_number(value));
  return values;
}

Curve curve_from_json(const Json& values, const Json& stride) {
  Curve curve{.stride = stride.is_null() ? 1 : stride.get<std::int32_t>()};
  if (curve.stride < 1) throw std::invalid_argument("a curve's stride is less than 1");
  for (const Json& value : values) {
    const auto number = number_in(value);
    if (!number) throw std::invalid_argument("a curve holds something other than numbers");
    curve.values.push_back(*number);
  }
  return curve;
}

void write_curves(const Report& report, Json& json) {
  Json thinned;
  json["curves"] = Json::object();
  for (const auto& [phase, curves] : report.curves) {
    json["curves"][phase] = Json::object();
    for (const auto& [variable, curve] : curves) {
      json["curves"][phase][variable] = values_to_json(curve);
      if (curve.stride > 1) thinned["curves"][phase][variable] = curve.stride;
    }
  }
  for (const auto& [phase, curve] : report.gradient_norms) {
    json["gradient_norms"][phase] = values_to_json(curve);
    if (curve.stride > 1) thinned["gradient_norms"][phase] = curve.stride;
  }
  if (!thinned.is_null()) json["thinned"] = thinned;
}

void read_curves(const Json& json, Report& report) {
  const Json& thinned = member(json, "thinned");
  for (const auto& phase : member(json, "curves").items()) {
    const Json& strides = member(member(thinned, "curves"), phase.key());
    auto& curves = report.curves[phase.key()];
    for (const auto& curve : phase.value().items()) {
      curves[curve.key()] = curve_from_json(curve.value(), member(strides, curve.key()));
    }
  }
  for (const auto& phase : member(json, "gradient_norms").items()) {
    const Json& stride = member(member(thinned, "gradient_norms"), phase.key());
    report.gradient_norms[phase.key()] = curve_from_json(phase.value(), stride);
  }
}

Json report_to_json(const Report& report) {
  Json json{
      {"schema_version", kSchemaVersion}, {"subject", report.subject}, {"status", name_of(report.status)}};
  if (const auto& failure = report.failure) {
    json["error"] = {{"message", failure->message}, {"help", failure->help}, {"site", failure->site}};
  }
  json["environment"] = report.environment;
  json["steps_completed"] = report.steps_completed;
  json["seconds"] = report.seconds;
  json["probes"] = Json::object();
  for (const auto& [name, probe] : report.probes) {
    json["probes"][name]["ran"] = probe.ran;
    if (!probe.reason.empty()) json["probes"][name]["reason"] = probe.reason;
  }
  json["findings"] = report.findings;
  if (!report.ignored.empty()) json["ignored"] = report.ignored;
  if (report.fixed) json["fixed"] = *report.fixed;
  for (const Undecided& question : report.undecided) {
    json["undecided"].push_back({{"message", question.message}, {"site", question.site}});
  }
  write_curves(report, json);
  return json;
}

Report report_from_json(const Json& json) {
  Report report{
      .subject = json.value("subject", ""),
      .status =
          named(json.at("status"), {Status::Clean, Status::Findings, Status::Error, Status::Interrupted}),
      .steps_completed = json.value("steps_completed", std::int64_t{0}),
      .seconds = json.value("seconds", 0.0),
      .findings = json.at("findings"),
      .ignored = json.value("ignored", std::vector<Finding>()),
  };
  if (member(json, "environment").is_object()) report.environment = json.at("environment");
  if (const Json& error = member(json, "error"); !error.is_null()) {
    report.failure = Failure{error.at("message"), error.value("help", ""), error.value("site", Site())};
  }
  for (const auto& probe : member(json, "probes").items()) {
    report.probes[probe.key()] = {probe.value().at("ran"), probe.value().value("reason", "")};
  }
  if (json.contains("fixed")) report.fixed = json.at("fixed").get<std::vector<Finding>>();
  for (const Json& question : member(json, "undecided")) {
    report.undecided.push_back({question.at("message"), question.value("site", Site())});
  }
  read_curves(json, report);
  return report;
}

}  // namespace

void to_json(Json& json, const Finding& finding) {
  json = {{"rule", finding.rule},
          {"severity", name_of(finding.severity)},
          {"message", finding.message},
          {"fingerprint", finding.fingerprint}};
  if (finding.in_baseline) json["in_baseline"] = *finding.in_baseline;
  if (!finding.ignored_because.empty()) json["reason"] = finding.ignored_because;
  json.update(Json(static_cast<const Incident&>(finding)));
  if (!finding.related.empty()) json["related"] = finding.related;
  json["notes"] = finding.notes;
  json["fixes"] = Json::array();
  for (const Fix& fix : finding.fixes) json["fixes"].push_back(fix_to_json(fix));
}

void from_json(const Json& json, Finding& finding) {
  from_json(json, static_cast<Incident&>(finding));
  finding.severity = named(json.at("severity"), {Severity::Note, Severity::Warning, Severity::Error});
  json.at("message").get_to(finding.message);
  json.at("fingerprint").get_to(finding.fingerprint);
  if (json.contains("in_baseline")) finding.in_baseline = json.at("in_baseline").get<bool>();
  finding.ignored_because = json.value("reason", "");
  finding.related = json.value("related", std::vector<Site>());
  finding.notes = json.value("notes", std::vector<std::string>());
  for (const Json& fix : member(json, "fixes")) finding.fixes.push_back(fix_from_json(fix));
}

Json reports_to_json(std::span<const Report> reports) {
  if (reports.size() == 1) return report_to_json(reports.front());
  Json json{{"schema_version", kSchemaVersion},
            {"status", name_of(overall_status(reports))},
            {"reports", Json::array()}};
  for (const Report& report : reports) json["reports"].push_back(report_to_json(report));
  return json;
}

std::vector<Report> reports_from_json(const Json& document) {
  const Json& schema = member(document, "schema_version");
  if (!schema.is_number_integer()) throw std::invalid_argument("it has no schema_version");
  if (schema != kSchemaVersion) {
    throw std::invalid_argument(
        fmt::format("its schema_version is {}, and this culprit reads {}", schema.dump(), kSchemaVersion));
  }
  if (!document.contains("reports")) return {report_from_json(document)};
  std::vector<Report> reports;
  for (const Json& report : document.at("reports")) reports.push_back(report_from_json(report));
  if (reports.empty()) throw std::invalid_argument("its list of reports is empty");
  return reports;
}

}  // namespace culprit::probes
