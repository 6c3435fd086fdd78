// docs/rules.md and schemas/evidence.schema.json are written from the rules' own declarations. To refresh
// them, run this test with CULPRIT_UPDATE_DOCS=1.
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

Every rule works under `watch`, and all but those of [ranks](ranks.md) under `run`. Each has a page that
`culprit explain RULE` prints too. The tables list the
keys of a finding's `evidence`. One that does not apply, or is not known, is left out. A number that is not finite is
the string `"nan"`, `"inf"` or `"-inf"`. [evidence.schema.json](../schemas/evidence.schema.json) has the same for
programs, with the meaning of the inner keys.

This page is generated from `probes/rules`; `CULPRIT_UPDATE_DOCS=1 build/tests/test_cli "*reference*"` refreshes it.

## Any rule

)";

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
  std::string page = std::string(kIntroduction) + table_of(shared);
  Json names = Json::array(), cases = Json::array();
  for (const probes::Rule* rule : probes::all_rules()) {
    page += fmt::format("\n## [{0}](rules/{0}.md)\n\n{1}\n\n{2}", rule->name, page_of(rule->name).summary(),
                        table_of(rule->schema()));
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
  testing::check_generated("docs/rules.md", page);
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
