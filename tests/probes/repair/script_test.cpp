// What the edits are, tests/script_edits_test.py holds. This is their way from a finding to a Fix.
#include "base/temporary_folder.h"
#include "base/write_file.h"
#include "probes/repair/script/propose.h"
#include "tests/support/catch.h"

namespace culprit::probes {
namespace {

constexpr std::string_view kScript = "# coding: latin-1\r\nx = '\xe9'\r\na.backward()\r\nb.backward()\r\n";

struct Script {
  TemporaryFolder work;
  std::string file = std::filesystem::canonical(work.folder()) / "train.py";

  Script() { write_file(file, kScript); }

  /// With one remedy that has no place in the code, and one that has.
  Finding finding(int line, const std::string& source) const {
    Finding found{{.cause = {.file = file, .line = line, .source = source, .op = "backward"}}};
    found.remedies = {
        {"first advice", {change::UseStableForm{}}},
        {"second advice", {change::SetArgument{"keep it", change::At::Cause, "retain_graph", "True"}}}};
    found.fixes = {{"first advice"}, {"second advice"}};
    return found;
  }
};

std::vector<Fix> fixes_for(Finding finding, const Fix* applied = nullptr,
                           const std::string& python = "python3") {
  propose_script_fixes(python, {&finding, 1}, applied);
  return finding.fixes;
}

}  // namespace

TEST_CASE("a script's edit comes before the advice that gave none, with the exact bytes of its file") {
  const Script script;
  const std::vector<Fix> fixes = fixes_for(script.finding(3, "a.backward()"));
  REQUIRE(fixes.size() == 2);
  CHECK(fixes[0].description == "keep it");
  CHECK(fixes[0].files.at(script.file) ==
        Rewritten{std::string(kScript),
                  "# coding: latin-1\r\nx = '\xe9'\r\na.backward(retain_graph=True)\r\nb.backward()\r\n"});
  REQUIRE(fixes[0].edits.size() == 1);
  CHECK(fixes[0].edits[0].file == script.file);
  CHECK(fixes[0].edits[0].line == 3);
  CHECK(fixes[1].description == "first advice");
}

TEST_CASE("an edit after another holds both, against the disk") {
  const Script script;
  const Fix applied{
      .files = {{script.file, {std::string(kScript), "import torch\nfirst()\nb.backward()\n"}}}};
  const Fix both = fixes_for(script.finding(3, "b.backward()"), &applied).at(0);
  CHECK(both.files.at(script.file) ==
        Rewritten{std::string(kScript), "import torch\nfirst()\nb.backward(retain_graph=True)\n"});
}

TEST_CASE("without a working interpreter, or with a file that has changed, the advice stands alone") {
  const Script script;
  const auto [python, source] = GENERATE(table<std::string, std::string>(
      {{"/no/such/python", "a.backward()"}, {"false", "a.backward()"}, {"python3", "c.backward()"}}));
  const std::vector<Fix> fixes = fixes_for(script.finding(3, source), nullptr, python);
  REQUIRE(fixes.size() == 2);
  CHECK(fixes[0].description == "first advice");
  CHECK(fixes[1].edits.empty());
}

}  // namespace culprit::probes
