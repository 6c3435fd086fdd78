#include "base/mapped_file.h"
#include "engine/data/safetensors.h"
#include "tests/probes/repair/cases.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace culprit::testing {
namespace {

namespace fs = std::filesystem;
using probes::Report;

struct Repro {
  explicit Repro(const Json& config, probes::DiagnosisOptions options = {}) {
    options.repro_folder = folder;
    original = diagnose(engine::parse_config(config.dump(2), "model.json"), options);
  }

  Report run(const Json& changes = Json::object()) const {
    Json config = *engine::load_config(folder / "config.json").document;
    config.merge_patch(changes);
    return diagnose(engine::parse_config(config.dump(2), folder / "config.json"));
  }

  /// Returns the repro's own report.
  Report check() const {
    INFO(summary(original));
    const probes::Finding& finding = original.findings.at(0);
    CHECK(finding.evidence.value("repro", "") == folder.string());
    if (!finding.evidence.contains("repro")) return {};
    Report again = run();
    const probes::Finding& found = again.findings.at(0);
    CHECK(found.fingerprint == finding.fingerprint);
    CHECK(found.symptom.epoch == finding.symptom.epoch);
    CHECK(found.symptom.step == finding.symptom.step);
    CHECK(found.evidence.value("sample", -1) == finding.evidence.value("sample", -1));
    return again;
  }

  Scratch scratch;
  fs::path folder = scratch.folder() / "repro";
  Report original;
};

/// A run with every kind of state, in which `fault` is the code of the step that has `count == 250`.
Json late(const std::vector<std::string>& fault) {
  Json config = Json::parse(R"json({
    "modules": {"Net": {
      "layers": {"rnn": "GRU(6, 8)", "norm": "BatchNorm1d(8)", "head": "Linear(8, 4)", "calls": "0"},
      "forward": ["self.calls += 1",
                  "h = self.norm(self.rnn(x.unsqueeze(0))[0][0])",
                  "return self.head(F.dropout(h, 0.2, self.training)) * (1 + self.calls / 1000)"]}},
    "objects": {
      "model": "Net()",
      "optimizer": "Adam(model.parameters(), lr=0.01)",
      "scheduler": "StepLR(optimizer, 7, 0.98)",
      "scaler": "torch.amp.GradScaler(growth_interval=20, init_scale=4)",
      "start": "{'count': 0, 'recent': []}"
    },
    "epochs": 9,
    "data": {"train": {"columns": {"x": {"generate": "torch.randn(400, 6)"}, "y": {"generate": "torch.arange(400) % 4"}},
                       "batch_size": 4, "shuffle": true}},
    "phases": [{"name": "train", "data": "train", "step": [
      "start['count'] += 1",
      "count = start['count']",
      "out = model(x)",
      "loss = F.cross_entropy(out, y) + sum(start['recent']) / 1e3 + scaler.get_scale() / 1e6",
      "start['recent'] = start['recent'][-2:] + [loss.detach()]",
      "scaler.scale(loss).backward()",
      "if step % 3 == 2: scaler.step(optimizer); scaler.update(); scheduler.step(); optimizer.zero_grad()"]}]
  })json");
  Json& step = config["phases"][0]["step"];
  for (const std::string& line : fault) step.insert(step.end() - 3, line);
  return config;
}

TEST_CASE("a repro shows the same finding, for every kind of fault") {
  for (const std::string& family : kFamilies) {
    const Json cases = cases_in(family);
    for (const auto& [name, entry] : cases.items()) {
      INFO(family << ": " << name);
      Repro(config_of(entry)).check();
    }
  }
}

TEST_CASE("the repro of a late fault takes a few steps and holds a few samples") {
  const std::string fault = GENERATE(
      "if count == 250: out.mul_(2)", "if count == 250: loss = loss / 0",
      "if count == 250: loss = loss.detach()", "if count == 250: F.cross_entropy(out, y + 4)",
      "if count == 250: out.view(3)", "if count == 250: model.head.bias.add_(1)",
      "if count == 250: model.eval()", "loss = loss + kept if count == 250 else loss; kept = out.sum()",
      "if count == 250: F.mse_loss(out[:, :1], out[:, 0])",
      "if count == 250: loss = loss + (out - out).log().sum()");
  INFO(fault);
  const Repro repro(late({"loss = loss + out.pow(2).mean()", fault}));
  REQUIRE(repro.original.steps_completed >= 249);
  CHECK(repro.check().steps_completed <= 5);
  CHECK(engine::read_safetensors(repro.folder / "batches.safetensors").at("train.x").shape[0] <= 25);
}

TEST_CASE("a resumed run computes the very same values") {
  // The graph of `kept` cannot be saved, so the repro has to start before it is made.
  const Repro repro(late({"if count == 240: kept = model.head.weight.exp()",
                          "if count == 250: loss = loss + kept.sum()", "if count == 245: kept.data.add_(1)"}),
                    {.seed = 5});
  const std::vector<double> again = repro.check().curves["train"]["loss"].values;
  const std::vector<double>& original = repro.original.curves.at("train").at("loss").values;
  REQUIRE(again.size() > 9);
  REQUIRE(again.size() < 100);
  CHECK(again == std::vector(original.begin() + 250 - again.size(), original.begin() + 250));
}

TEST_CASE("a repro goes on to the step that applies a spoiled gradient") {
  Json config = late({"if count == 250: loss = loss + (out * 0).sqrt().sum()"});
  config["objects"]["scaler"] = "torch.amp.GradScaler(enabled=False)";
  const Repro repro(config);
  CHECK(repro.check().findings.at(0).severity == probes::Severity::Error);
}

TEST_CASE("a repro of a bad sample keeps its number") {
  Json config = late({});
  config["data"]["train"]["columns"]["y"]["generate"] = "torch.where(torch.arange(400) == 321, 9, 0)";
  const Repro repro(config);
  CHECK(repro.check().findings.at(0).evidence["sample"] == 321);
}

TEST_CASE("a repro replaces no file") {
  const Scratch scratch;
  const fs::path mine = scratch.write("config.json", "mine");
  const auto config =
      engine::parse_config(config_of(cases_in("ranges")["one stray label"]).dump(), "model.json");
  for (const char* expected : {"repro-2", "repro-3"}) {
    const Report report = diagnose(config, {.repro_folder = scratch.folder()});
    CHECK(report.findings.at(0).evidence["repro"] == (scratch.folder() / expected).string());
  }
  const Report refused = diagnose(config, {.repro_folder = mine / "inside"});
  CHECK_THAT(refused.failure.value().message, has_text("is not a folder"));
  CHECK(map_file(mine).view == "mine");
}

TEST_CASE("a clean run saves nothing") { CHECK_FALSE(fs::exists(Repro(config_of(Json::object())).folder)); }

TEST_CASE("a repro that was edited too far says what no longer fits") {
  const Repro repro(late({"if count == 250: loss = loss / 0"}));
  const auto refusal = [&](const char* changes) {
    return repro.run(Json::parse(changes)).failure.value().message;
  };
  CHECK_THAT(refusal(R"({"seed": 1})"), has_text("was not saved with this repro"));
  CHECK_THAT(refusal(R"({"epochs": 1})"), has_text("no step 49 in epoch 2"));
  CHECK_THAT(refusal(R"json({"modules": {"Net": {"layers": {"head": "Linear(8, 5)"}}}})json"),
             has_text("model.head.weight is"));
  CHECK_THAT(refusal(R"({"resume": "batches.safetensors"})"), has_text("holds no state of a run"));
}

}  // namespace
}  // namespace culprit::testing
