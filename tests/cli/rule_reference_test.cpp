// docs/rules.md, the evidence on each rule's page and schemas/evidence.schema.json are written from the
// rules' own declarations and pages. To refresh them, run this test with CULPRIT_UPDATE_DOCS=1.
#include <fmt/format.h>

#include "cli/report/rule_pages.h"
#include "probes/core/rule.h"
#include "probes/report/finding.h"
#include "probes/rules/registry.h"
#include "tests/support/generated.h"

namespace culprit::cli {
namespace {

using probes::Json;

constexpr std::string_view kIntroduction = R"(# Rules

A rule is one kind of fault that culprit knows. Every rule works on scripts, and all but those of [ranks](ranks.md) on
configs too. Look for what you see below, or let `culprit explain` look:

    culprit explain loss does not go down
    culprit explain 'IndexError: Target 10 is out of bounds.'
    culprit explain < train.log          # a whole traceback or log
    culprit explain inplace-conflict     # the rule's page

That only matches text, and ends with status 2 if nothing fits. To learn whether your run has the fault, and at which line,
[watch it](watch.md).

| Rule | What is wrong | What you see |
|---|---|---|
)";

constexpr std::string_view kOnEvidence = R"(
## Evidence

Each rule's page lists the keys of its findings' `evidence`, and any finding may have those below. A key that does not
apply, or is not known, is left out. A number that is not finite is the string `"nan"`, `"inf"` or `"-inf"`.
[evidence.schema.json](../schemas/evidence.schema.json) has the same for programs, with the meaning of the inner keys.

)";

constexpr std::string_view kOnRefreshing = R"(
This page and those lists are generated. `CULPRIT_UPDATE_DOCS=1 build/tests/test_cli "*reference*"` refreshes them.
)";

std::string row_of(const RulePage& page) {
  constexpr std::size_t kSymptomsShown = 2;
  std::vector<std::string_view> symptoms = page.symptoms();
  REQUIRE(!symptoms.empty());
  symptoms.resize(std::min(symptoms.size(), kSymptomsShown));
  return fmt::format("| [{0}](rules/{0}.md) | {1} | {2} |\n", page.rule, page.summary(),
                     fmt::join(symptoms, "<br>"));
}

std::string type_of(const Json& schema) {
  std::vector<std::string> names;
  for (const Json& name : schema.value("enum", Json::array())) names.push_back(name);
  const Json properties = schema.value("properties", Json::object());
  for (const auto& property : properties.items()) names.push_back(property.key());
  if (!names.empty()) {
    return fmt::format("{} `{}`", properties.empty() ? "one of" : "object with", fmt::join(names, "`, `"));
  }
  if (schema.contains("items")) return "list of " + type_of(schema["items"]);
  return schema.contains("$ref") ? "number" : schema.value("type", "any");
}

std::string table_of(const Json& schema) {
  std::string table = "| Key | Type | Meaning |\n|---|---|---|\n";
  for (const auto& [key, field] : schema["properties"].items()) {
    table +=
        fmt::format("| `{}` | {} | {} |\n", key, type_of(field), field["description"].get<std::string>());
  }
  return table;
}

TEST_CASE("the rule reference is current") {
  const Json shared = probes::evidence_schema<probes::SharedEvidence>();
  std::string overview(kIntroduction);
  Json names = Json::array(), cases = Json::array();
  for (const probes::Rule* rule : probes::all_rules()) {
    const std::string file = fmt::format("docs/rules/{}.md", rule->name), text = testing::text_of_file(file);
    const RulePage page{rule->name, text};
    INFO(file);
    overview += row_of(page);
    testing::check_generated(file,
                             fmt::format("{}\n## Evidence\n\n{}", page.guide(), table_of(rule->schema())));
    names.push_back(rule->name);
    cases.push_back({{"if", {{"properties", {{"rule", {{"const", rule->name}}}}}}},
                     {"then", {{"properties", {{"evidence", rule->schema()}}}}}});
  }
  const Json schema = {
      {"$schema", "https://json-schema.org/draft/2020-12/schema"},
      {"title", "A culprit finding's rule and evidence"},
      {"properties", {{"rule", {{"enum", names}}}, {"evidence", shared}}},
      {"allOf", cases},
      {"$defs",
       Json::parse(R"({"number": {"anyOf": [{"type": "number"}, {"enum": ["nan", "inf", "-inf"]}]}})")}};
  testing::check_generated("docs/rules.md",
                           fmt::format("{}{}{}{}", overview, kOnEvidence, table_of(shared), kOnRefreshing));
  testing::check_generated("schemas/evidence.schema.json", schema.dump(2) + "\n");
}

TEST_CASE("the guide to adding a rule shows the real one") {
  const bool is_shown =
      testing::text_of_file("docs/architecture.md")
          .find(testing::text_of_file("probes/rules/leaf_inplace.cpp")) != std::string::npos;
  CHECK(is_shown);
}

}  // namespace
}  // namespace culprit::cli
