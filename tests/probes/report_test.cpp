#include "probes/report/report.h"

#include <cmath>

#include "probes/report/baseline.h"
#include "probes/report/fingerprint.h"
#include "probes/report/ignore.h"
#include "tests/support/catch.h"

namespace culprit::probes {
namespace {

/// `code` as line `index` of a block, indented by `indent`.
Site block_line(const std::string& code, int index = 0, int indent = 4) {
  return {.pointer = "/modules/Net/forward/" + std::to_string(index),
          .file = "models/m.json",
          .line = 10 + index,
          .column = indent + 2,
          .end_column = indent + 2 + static_cast<int>(code.size()),
          .source = std::string(indent, ' ') + '"' + code + "\","};
}

Finding finding_at(const std::string& code, const std::string& rule = "inplace-conflict") {
  return describe({.rule = rule, .cause = block_line(code)});
}

Report report_with(std::vector<Finding> findings, std::int64_t steps = 0) {
  Report report{.steps_completed = steps, .findings = std::move(findings)};
  refresh_status(report);
  return report;
}

Report report_with_loss(std::vector<double> values, std::int64_t stride = 1) {
  return {.curves = {{"train", {{"loss", {std::move(values), stride}}}}}};
}

TEST_CASE("a fingerprint follows the code, not its place") {
  const auto print = [](const Site& site) { return fingerprint("inplace-conflict", site, ""); };
  Site moved = block_line("out  += x", 12, 8);
  moved.file = "/elsewhere/copy.json";
  moved.step = 5;
  CHECK(print(block_line("out += x")) == print(moved));
  CHECK(print(block_line("out += x")) != print(block_line("out += y")));
  CHECK(print(moved) != fingerprint("leaf-inplace", moved, ""));

  const Site script{.file = "/a/train.py", .line = 3, .source = "out += x"};
  CHECK(print(script) == print({.file = "/b/train.py", .line = 30, .source = "    out += x"}));
  CHECK(print(script) != print({.file = "/a/other.py", .line = 3, .source = "out += x"}));
}

TEST_CASE("a report survives JSON, with its non-finite values and strides") {
  Report report = report_with_loss({1.5, NAN, -INFINITY}, 4);
  report.findings = report.ignored = {finding_at("out += x")};
  report.findings[0].fixes.push_back(
      {"edit", Json::parse(R"([{"op": "remove", "path": "/a"}])"), true, {{3, "a\n", "b\n"}}});
  report.fixed.emplace();
  report.gradient_norms["train"] = {{2.0}, 2};
  report.probes["cupti"] = {false, "no GPU"};
  report.undecided = {{"a branch", block_line("if x:")}};

  const Json json = reports_to_json({&report, 1});
  CHECK(json["curves"]["train"]["loss"] == Json::parse(R"([1.5, "nan", "-inf"])"));
  CHECK(json["thinned"]["curves"]["train"]["loss"] == 4);
  CHECK(reports_to_json(reports_from_json(json)) == json);

  const std::vector<Report> two{report, unstarted_report("b.json", Status::Error, Failure{"bad", "mend it"})};
  const Json both = reports_to_json(two);
  CHECK(both["status"] == "error");
  CHECK(reports_to_json(reports_from_json(both)) == both);
}

TEST_CASE("a baseline excuses each of its findings once") {
  const Report baseline = report_with({finding_at("a += x"), finding_at("b += x")});
  Report report = report_with({finding_at("a += x"), finding_at("a += x"), finding_at("c += x")});
  compare_findings(baseline, report);
  CHECK(report.findings[0].in_baseline == true);
  CHECK(report.findings[1].in_baseline == false);
  CHECK(report.findings[2].in_baseline == false);
  REQUIRE(report.fixed->size() == 1);
  CHECK(report.fixed->front().fingerprint == finding_at("b += x").fingerprint);
}

TEST_CASE("a finding pairs whether its line was masked or not") {
  const Report baseline = report_with({finding_at("a += f(token='s3cr3t')")});
  CHECK(Excuses(baseline).cover(finding_at("a += f(token='******')")));
  CHECK_FALSE(Excuses(baseline).cover(finding_at("b += f(token='******')")));
}

TEST_CASE("a warning in the baseline does not excuse an error") {
  Report baseline = report_with({finding_at("a += x")}), report = baseline;
  baseline.findings[0].severity = Severity::Warning;
  compare_findings(baseline, report);
  CHECK(report.findings[0].in_baseline == false);
}

TEST_CASE("a finding that this run could not have met is not called fixed") {
  const Report baseline = report_with({finding_at("a += x")}, 5);
  Report report = report_with({}, 5);
  SECTION("its probe was off") { report.probes["inplace-conflict"] = {false, "off"}; }
  SECTION("the run was interrupted") { report.status = Status::Interrupted; }
  SECTION("--steps ended the run before it") { report.environment["step_limit"] = 5; }
  SECTION("another error came first") { report = report_with({finding_at("y", "invalid-op")}, 0); }
  compare_findings(baseline, report);
  CHECK(report.fixed->empty());
}

TEST_CASE("a loss regression is at the first step outside the tolerance") {
  const Report baseline = report_with_loss({4, 3, 2, 1, 1});
  const auto first_step = [&](Report report) {
    compare_losses(baseline, 0.1, report);
    return report.findings.empty() ? -1 : *report.findings[0].symptom.step;
  };
  CHECK(first_step(report_with_loss({4, 3.2, 2.1, 1, 1, 99})) == -1);
  CHECK(first_step(report_with_loss({4, 3.2, 2.5, 9})) == 2);
  CHECK(first_step(report_with_loss({4, 1})) == 1);
  CHECK(first_step(report_with_loss({4, 3, 2, NAN})) == 3);
  CHECK(first_step(report_with_loss({4, 2, 5}, 2)) == 4);
}

TEST_CASE("losses that cannot be compared do not look like a pass") {
  Report report;
  compare_losses(report_with_loss({1}), 0.1, report);
  CHECK_FALSE(report.probes.at("loss-regression").ran);
}

TEST_CASE("an ignore matches whole parts of a pointer or a path") {
  const Finding finding = describe({.rule = "leaf-inplace", .cause = block_line("p -= g", 12)});
  const auto matches = [&](const char* place) { return Ignore{"leaf-inplace", place}.matches(finding); };
  for (const char* place : {"", "/modules/Net", "/modules/Net/forward/12", "m.json", "./models/m.json:22"})
    CHECK(matches(place));
  for (const char* place : {"/modules/Ne", "/modules/Net/forward/1", "els/m.json", "m.json:2"})
    CHECK_FALSE(matches(place));
  CHECK_FALSE(Ignore{"non-finite"}.matches(finding));

  Report report = report_with({finding});
  apply_ignores(std::vector<Ignore>{{.fingerprint = finding.fingerprint, .reason = "known"}}, report);
  CHECK(report.status == Status::Clean);
  CHECK(report.ignored.at(0).ignored_because == "known");
}

}  // namespace
}  // namespace culprit::probes
