#include "engine/run/run.h"

#include "tests/support/catch.h"
#include "tests/support/input_error.h"

using namespace culprit;
using namespace culprit::engine;
using culprit::testing::refusal_of;

namespace {

Config config_with(const std::string& objects, const std::string& step) {
  return parse_config(R"json({"epochs": 3, "objects": {)json" + objects + R"json(},
    "data": {"train": {"columns": {"x": {"generate": "torch.randn(38, 3)"}}, "batch_size": 4, "shuffle": true}},
    "phases": [{"name": "train", "data": "train", "step": [)json" +
                          step + "]}]}",
                      "model.json");
}

std::vector<double> values_to_the_end(Run& run, Symbol variable) {
  std::vector<double> values;
  while (!run.finished()) {
    const bool is_step = run.cursor().stage == Run::Stage::Step;
    run.advance();
    if (is_step) values.push_back(run.interpreter().find(variable)->number());
  }
  return values;
}

const auto backend = culprit::kernels::make_cpu_backend(1);

}  // namespace

TEST_CASE("a run repeats bit for bit from a checkpoint") {
  const Config config = config_with(
      R"json("model": "Sequential(Linear(3, 8), BatchNorm1d(8), Dropout(0.5), Linear(8, 1))", "seen": "[]",
         "optimizer": "Adam(model.parameters())", "schedule": "StepLR(optimizer, 2)")json",
      R"json("optimizer.zero_grad()", "seen.append(step)", "loss = model(x).pow(2).mean() * len(seen)",
         "loss.backward()", "optimizer.step()", "schedule.step()")json");
  Run run(config, *backend, {});
  for (int tick = 0; tick < 5; ++tick) run.advance();
  const auto checkpoint = run.checkpoint();
  const std::vector<double> first = values_to_the_end(run, "loss");
  run.restore(*checkpoint);
  CHECK(first.size() == 26);
  CHECK(values_to_the_end(run, "loss") == first);
}

TEST_CASE("the order of objects changes no value") {
  const auto total = [](const std::string& objects) {
    const Config config = config_with(objects, R"json("total = b.sum() + x.sum()")json");
    Run run(config, *backend, {});
    return values_to_the_end(run, "total");
  };
  CHECK(total(R"json("a": "torch.rand(2)", "b": "a + torch.rand(2)")json") ==
        total(R"json("b": "a + torch.rand(2)", "a": "torch.rand(2)")json"));
}

TEST_CASE("a shapes-only run takes the first steps and the short last one, for two epochs") {
  const Config config = config_with(R"json("a": "1")json", R"json("size = len(x)")json");
  Run run(config, *backend, {.shapes_only = true});
  CHECK(values_to_the_end(run, "size") == std::vector<double>{4, 4, 4, 2, 4, 4, 4, 2});
}

TEST_CASE("what cannot be built is refused before the first step") {
  const auto [objects, step, message] = GENERATE(table<std::string, std::string, std::string>({
      {R"json("a": "b + 1", "b": "a")json", R"("pass")", "a -> b -> a"},
      {R"json("a": "1")json", R"json("if step == 999: modle(x)")json", "unknown name `modle`"},
      {R"json("a": "1")json", R"json("if step == 999: F.reul(x)")json", "reul"},
      {R"json("a": "1")json", R"json("if step == 999: F.relu(x, in_place=True)")json", "in_place"},
      {R"json("a": "torch.ones(2) + torch.ones(3)")json", R"("pass")", "size"},
  }));
  const Config config = config_with(objects, step);
  const InputError error = refusal_of([&] { const Run run(config, *backend, {}); });
  CHECK_THAT(error.what(), has_text(message));
  CHECK(error.where.value().line > 0);
}
