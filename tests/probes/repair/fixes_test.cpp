#include "engine/config/edit.h"
#include "engine/data/safetensors.h"
#include "probes/repair/learning.h"
#include "probes/repair/repair.h"
#include "probes/repair/verify.h"
#include "tests/probes/repair/cases.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace culprit::testing {
namespace {

using probes::Fix;
using probes::Report;

engine::Config parse(const Json& config, const std::filesystem::path& folder = {}) {
  return engine::parse_config(config.dump(2), folder / "model.json");
}

engine::Config patched(const engine::Config& config, const Fix& fix) {
  return engine::parse_config(engine::apply_patch_to_text(config, fix.patch), config.file);
}

void check_case(const Json& entry) {
  const engine::Config config = parse(config_of(entry));
  const Report report = diagnose(config, {.verify_fixes = true});
  INFO(summary(report));
  CHECKED_IF(report.findings.size() == 1) {
    const probes::Finding& finding = report.findings.front();
    const Fix& best = finding.fixes.at(0);
    CHECK(finding.rule == entry["rule"]);
    CHECK(best.verified == !entry["fixed"].empty());
    CHECK(best.patch.is_null() == entry["fixed"].empty());
    if (!best.verified) return;

    const engine::Config mended = patched(config, best);
    for (const Json& text : entry["fixed"]) CHECK_THAT(mended.document->dump(), has_text(text));
    CHECK(mended.document->dump() == config.document->patch(best.patch).dump());
    CHECK(summary(diagnose(mended)).empty());
    for (const Fix& fix : finding.fixes) {
      if (entry.contains("never")) CHECK_THAT(fix.patch.dump(), !has_text(entry["never"]));
    }
  }
  CHECK(report.findings.size() == 1);
}

/// Whether a patch that was not proposed would be verified.
bool verifies(const Json& entry, const std::string& pointer, const std::string& code) {
  const engine::Config config = parse(config_of(entry));
  Report report = diagnose(config, {.is_trial = true});
  report.findings.at(0).fixes = {{"", {{{"op", "replace"}, {"path", pointer}, {"value", code}}}}};
  probes::verify_fixes(config, diagnose, {}, report);
  const auto& fixes = report.findings[0].fixes;
  return fixes.size() == 1 && fixes[0].verified;
}

TEST_CASE("the best verified fix is the expected edit, and cures the whole run") {
  for (const std::string& family : kFamilies) {
    const Json cases = cases_in(family);
    for (const auto& [name, entry] : cases.items()) {
      INFO(family << ": " << name);
      check_case(entry);
    }
  }
}

TEST_CASE("nothing is verified without a rerun") {
  const Report report = diagnose(parse(config_of(cases_in("in_place")["augmented assignment"])));
  const auto& fixes = report.findings.at(0).fixes;
  CHECK_FALSE(fixes.at(0).patch.is_null());
  CHECK(std::ranges::none_of(fixes, &Fix::verified));
  CHECK(std::ranges::none_of(fixes, [](const Fix& fix) { return fix.patch.is_null(); }));
}

TEST_CASE("a patch is not verified if the fault stays, comes later or gives way to another") {
  const Json diverging = cases_in("non_finite")["rate for which a tenth only delays the end"];
  const char* optimizer = "/objects/optimizer";
  CHECK(verifies(diverging, optimizer, "SGD(model.parameters(), lr=0.01)"));
  CHECK_FALSE(verifies(diverging, optimizer, "SGD(model.parameters(), lr=3)"));
  CHECK_FALSE(verifies(diverging, optimizer, "SGD(model.parameters(), lr=0.12)"));
  CHECK_FALSE(verifies(diverging, optimizer, "SGD([model.bias], lr=0.01)"));
  CHECK_FALSE(verifies(diverging, optimizer, "SGD(nothing)"));
}

TEST_CASE("a patch is not verified if it silences the rule by ending the learning") {
  const Json squashed = Json::parse(R"json({"loss": ["loss = criterion(model(x).softmax(1), y)"]})json");
  const char* loss = "/phases/0/step/1";
  CHECK(verifies(squashed, loss, "loss = criterion(model(x), y)"));
  CHECK_FALSE(verifies(squashed, loss, "model[0].requires_grad_(False); loss = criterion(model(x), y)"));
  CHECK_FALSE(verifies(squashed, loss, "loss = 0 * criterion(model(x), y)"));
}

/// Sample 1,200 is flat, and comes in step 300 of an epoch of 320.
Json late_fault(const Json& lines) {
  Json entry = Json::parse(R"json({"config": {"epochs": 5, "data": {"train": {"batch_size": 4, "columns": {
    "x": {"generate": "torch.randn(1280, 6).index_fill(0, torch.tensor([1200]), 0.0)"},
    "y": {"generate": "torch.arange(1280) % 4"}}}}}})json");
  entry["loss"] = lines;
  entry["loss"].push_back("loss = criterion(model(x), y)");
  return config_of(entry);
}

/// Of the run and all its trials, which must end in a verified fix of the whole run.
std::int64_t steps_to_fix(const Json& late) {
  std::int64_t steps = 0;
  const engine::Config config = parse(late);
  const Report report = diagnose(
      config, {.verify_fixes = true, .stop_at_first_cure = true, .on_step = [&](const auto&) { ++steps; }});
  INFO(summary(report));
  const Fix& best = report.findings.at(0).fixes.at(0);
  REQUIRE(best.verified);
  CHECK(summary(diagnose(patched(config, best))).empty());
  return steps;
}

TEST_CASE(
    "a late fault costs one trial from the start, which ends with an epoch if its losses are the same") {
  const std::string scale = "x = x / x.std(1, keepdim=True)";
  CHECK(steps_to_fix(late_fault({scale})) == Approx(300 + 640).margin(10));
  // The edits for the first place alone fail on a repro.
  CHECK(steps_to_fix(late_fault({scale, "x = x / x.abs().amax(1, keepdim=True)"})) ==
        Approx(300 + 640).margin(10));
}

TEST_CASE("an edit that had no effect is not made again, but one for the same code elsewhere is") {
  const auto trials_if_left_in = [](int line) {
    probes::Finding finding{{.rule = "rule", .cause = {.line = 5}, .symptom = {.line = 5}}};
    const Fix insertion{"insert", Json::array(), false, {{.line = 2, .added = "new\n"}}};
    finding.fixes = {insertion};
    Report after{.status = probes::Status::Findings, .findings = {finding}};
    after.findings[0].cause.line = after.findings[0].symptom.line = line;
    int trials = 0;
    const auto run = [&](const Fix& /*fix*/) {
      ++trials;
      return after;
    };
    const auto extend = [&](Fix applied, const probes::Finding& /*left*/) {
      applied.description = insertion.description;
      applied.edits.push_back({.line = 20, .added = "new\n"});
      return std::optional(applied);
    };
    CHECK_FALSE(probes::verify(finding, {.findings = {finding}}, {run, extend}));
    return trials;
  };
  CHECK(trials_if_left_in(6) == 1);
  CHECK(trials_if_left_in(9) == 1 + probes::kMostExtensions);
}

TEST_CASE("a variable that is only a view is not given a new tensor") {
  const Json entry = Json::parse(R"json({"loss": [
    "h = model(x).sigmoid()", "first = h[:, 0]", "first *= 2", "loss = criterion(h, y)"]})json");
  CHECK_THAT(summary(diagnose(parse(config_of(entry)))),
             has_text("inplace-conflict") && !has_text("first = first"));
}

TEST_CASE("a rate that is computed from another is divided once") {
  Json entry = cases_in("non_finite")["rate in a constant"];
  entry["config"]["objects"]["optimizer"] =
      "SGD([{'params': [model.weight]}, {'params': [model.bias], 'lr': rate * 2}], rate)";
  const Report report = diagnose(parse(config_of(entry)));
  const Json& patch = report.findings.at(0).fixes.at(0).patch;
  CHECK(patch.size() == 1);
  CHECK_THAT(patch.dump(), has_text("(rate * 2) / 10}], rate / 10)"));
}

TEST_CASE("a loss of 0 is no cure where no batch has a target") {
  Json entry = cases_in("non_finite")["batch without a target"];
  entry["config"]["data"]["train"]["columns"]["y"]["generate"] = "torch.full((32,), -100)";
  const Report report = diagnose(parse(config_of(entry)), {.verify_fixes = true});
  const std::vector<Fix>& fixes = report.findings.at(0).fixes;
  CHECK(std::ranges::any_of(fixes, probes::has_edit));
  CHECK(std::ranges::none_of(fixes, &Fix::verified));
}

TEST_CASE("learning is not lost to a new name, nor by a loss that starts low") {
  const auto with_loss = [](double first, double last) {
    Report report;
    std::vector<double>& values = report.curves["train"]["loss"].values;
    values.resize(10, first);
    values.resize(20, last);
    return report;
  };
  CHECK(probes::lost_learning(with_loss(2, 1), with_loss(2, 2)) == "the loss no longer falls");
  CHECK(probes::lost_learning(with_loss(2, 1), with_loss(20, 15)).empty());
  CHECK(probes::lost_learning(with_loss(2, 1), with_loss(0.5, 0.5)).empty());
  CHECK(probes::lost_learning(with_loss(2, 1.9), with_loss(2, 2)).empty());

  const Report before{.learning = {"net.0.weight", "net.2.weight"}};
  CHECK(probes::lost_learning(before, {.learning = {"ddp.module.0.weight", "ddp.module.1.weight"}}).empty());
  CHECK(probes::lost_learning(before, {.learning = {"net.0.weight", "net.2.bias"}}) ==
        "`net.2.weight` no longer learns");
}

TEST_CASE("a resized layer loses the weights that no longer fit, and only those") {
  const Scratch scratch;
  const std::vector<std::byte> zeros(6 * 6 * sizeof(float));
  const auto linear = [&](std::int64_t outputs) {
    return std::map<std::string, engine::HostArray>{
        {"weight", {kernels::DType::Float32, {outputs, 6}, zeros.data()}}};
  };
  engine::write_safetensors(scratch.folder() / "body.safetensors", linear(6));
  engine::write_safetensors(scratch.folder() / "head.safetensors", linear(3));
  const engine::Config config = parse(config_of(Json::parse(R"json({"config": {
    "objects": {"body": "Linear(6, 6, False)", "head": "Linear(6, 3, False)", "model": "Sequential(body, head)"},
    "weights": {"body": "body.safetensors", "head": "head.safetensors"}}})json")),
                                      scratch.folder());

  const Fix best = diagnose(config, {.verify_fixes = true}).findings.at(0).fixes.at(0);
  REQUIRE(best.verified);
  CHECK_THAT(best.description, has_text("head.safetensors then no longer fits"));
  CHECK(patched(config, best).document->at("weights") == Json{{"body", "body.safetensors"}});
}

TEST_CASE("a check proposes patches too") {
  const engine::Config config = parse(config_of(cases_in("shapes")["features of a batch norm"]));
  CHECK_THAT(diagnose(config, {.shapes_only = true}).findings.at(0).fixes.at(0).patch.dump(),
             has_text("BatchNorm1d(4)"));
}

}  // namespace
}  // namespace culprit::testing
