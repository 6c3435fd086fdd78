#include "cli/console/progress.h"
#include "cli/report/excerpt.h"
#include "cli/report/printable.h"
#include "cli/report/rule_pages.h"
#include "cli/report/terminal.h"
#include "cli/report/text_diff.h"
#include "probes/core/rule.h"
#include "probes/rules/registry.h"
#include "tests/support/catch.h"

namespace culprit::cli {
namespace {

Site site_at(int line, const std::string& source, int column, int end_column, const std::string& label = "") {
  return {.file = "m.json",
          .line = line,
          .column = column,
          .end_column = end_column,
          .source = source,
          .label = label};
}

TEST_CASE("printable text cannot move the cursor or reorder a line") {
  CHECK(printable("a\nb\x1b[2J\r\x7f") == "a\\nb\\x1b[2J\\r\\x7f");
  CHECK(printable("\xc2\x9b") == "\\x9b");
  CHECK(printable(std::string{'\xe2', '\x80', '\xae'}) == "\\u202e");
  CHECK(printable("caf\xe9!") == "caf\\xe9!");
  CHECK(printable("größe 模型") == "größe 模型");
  CHECK(display_width("größe 模型") == 10);
}

TEST_CASE("a finding is drawn with its cause first") {
  Finding finding{{.rule = "inplace-conflict",
                   .cause = site_at(146, "    \"模型 += x\",", 6, 13, "written"),
                   .symptom = site_at(13, "\t\"y = f(x)\",", 7, 11, "saved")}};
  finding.symptom.phase = "train";
  finding.symptom.step = 0;
  finding.message = "it broke";
  finding.notes = {"a note"};
  finding.fixes = {{"mend it", {}, true, {{146, "  old\n", "  new\n"}}}};
  CHECK(render_text(finding, {}) == R"text(error[inplace-conflict]: it broke
   --> m.json:146:6   train, step 0
    |
146 | "模型 += x",
    |  ^^^^^^^^^ written
 13 | "y = f(x)",
    |      ---- saved
    = note: a note
    = help: mend it (verified by a rerun)
146 - old
146 + new

)text");
}

TEST_CASE("a long line is cut around the marked stretch") {
  const Excerpt excerpt =
      excerpt_of(site_at(1, std::string(5000, 'a') + "HERE" + std::string(5000, 'b'), 5001, 5005), 40);
  CHECK(excerpt.marked == "HERE");
  CHECK(excerpt.line() == "..." + std::string(18, 'a') + "HERE" + std::string(18, 'b') + "...");
}

TEST_CASE("columns outside the line are survived") {
  CHECK(excerpt_of(site_at(1, "abc", 900, 905), 40).line() == "abc");
  CHECK(excerpt_of(site_at(1, "abc", -4, -9), 40).marked == "abc");
  CHECK(excerpt_of(site_at(1, "   ", 2, 3), 40).line().empty());
}

TEST_CASE("the progress line shows the loss and fits the terminal") {
  const probes::Progress progress{
      .phase = "train", .epoch = 0, .epochs = 2, .step = 4, .steps = 10, .loss = 0.25};
  CHECK(progress_line(progress, 50) == "train epoch 1/2 [=====     ]  5/10  loss 0.25     ");
  CHECK(display_width(progress_line(progress, 20)) <= 20);
}

TEST_CASE("a diff joins near edits, and keeps far ones apart") {
  const std::string before = "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n11\n12";
  const std::string after = "0\n1\n3\n4\n5\n6\n7\n8\n9\n10\n11\nx";
  CHECK(
      unified_diff("f", before, culprit::probes::edits_between(before, after)) ==
      "--- f\n+++ f\n@@ -1,5 +1,5 @@\n+0\n 1\n-2\n 3\n 4\n 5\n"
      "@@ -9,4 +9,4 @@\n 9\n 10\n 11\n-12\n\\ No newline at end of file\n+x\n\\ No newline at end of file\n");
}

TEST_CASE("every rule has a page, and every page a rule") {
  for (const probes::Rule* rule : probes::all_rules()) CHECK(page_of(rule->name).summary().ends_with('.'));
  CHECK(rule_pages().size() == probes::all_rules().size());
}

}  // namespace
}  // namespace culprit::cli
