#include "engine/config/config.h"

#include <fmt/core.h>

#include "engine/syntax/walk.h"
#include "tests/support/catch.h"
#include "tests/support/input_error.h"
#include "tests/support/scratch.h"

using namespace culprit;
using namespace culprit::engine;
using culprit::testing::refusal_of;
using culprit::testing::Scratch;

namespace {

constexpr std::string_view kObjects =
    R"j("objects": {"model": "Net()", "criterion": "L()", "optimizer": "O()"})j";
constexpr std::string_view kSplit = R"({"columns": {"x": "x.npy", "y": "all.npz#y"}, "batch_size": 8})";

Config config_with(std::string_view more) {
  return parse_config(fmt::format(R"({{{}, "data": {{"train": {}}},{}{}}})", kObjects, kSplit, "\n", more),
                      "run/model.json");
}

}  // namespace

TEST_CASE("every key reaches the config") {
  const Config config = config_with(R"j(
    "modules": {"Net": {"params": ["width", "stride=1"], "layers": {"b": "1", "a": "2"}, "forward": ["return x"],
                        "methods": {"reset": {"body": ["pass"]}}}},
    "functions": {"f": {"inputs": ["a"], "body": ["return a"]}},
    "weights": {"model": "w.safetensors"}, // a comment
    "phases": [{"name": "fit", "data": "train", "grad": false, "steps": 3, "step": ["break"]}],
    "ignore": [{"rule": "double-softmax", "reason": "on purpose"}],
    "epochs": 2.0, "seed": 7, "torch": "2.4.1+cu121", "$schema": "config.schema.json")j");
  const ModuleConfig& net = config.modules.at(0);
  CHECK(net.params.at(0).fallback == nullptr);
  CHECK(net.params.at(1).fallback != nullptr);
  CHECK(net.layers.at(0).name.text() == "b");
  CHECK(net.forward.inputs.at(0).name.text() == "x");
  CHECK(net.methods.at(0).body.at(0).where.pointer == "/modules/Net/methods/reset/body/0");
  CHECK(config.functions.at(0).name.text() == "f");
  CHECK(config.weights.at(0).file == "run/w.safetensors");
  CHECK(config.data.at(0).columns.at(1).file == "run/all.npz");
  CHECK(config.data.at(0).columns.at(1).key == "y");
  CHECK(config.phases.at(0).steps == 3);
  CHECK_FALSE(config.phases.at(0).grad);
  CHECK(config.ignore.at(0).reason == "on purpose");
  CHECK(config.epochs == 2);
  CHECK(config.seed == 7);
  CHECK(config.torch == std::pair(2, 4));
}

TEST_CASE("the standard loop trains, and then evaluates the other splits in name order") {
  const Config config = parse_config(
      fmt::format(R"({{{0}, "data": {{"val": {1}, "train": {1}, "test": {1}}}}})", kObjects, kSplit),
      "model.json");
  std::string summary;
  for (const PhaseConfig& phase : config.phases) {
    summary += fmt::format("{} {} {} {}; ", phase.name, phase.split, phase.grad, phase.step.size());
  }
  CHECK(summary == "train 1 true 5; test 2 false 2; val 0 false 2; ");
  CHECK(config.phases[0].step[2].where.pointer == "/objects/criterion");
}

TEST_CASE("columns count characters of the file, through escapes, UTF-8, a BOM and CRLF") {
  const std::string line = R"j(  "functions": {"é": {"body": ["f(\"\u00e9\ud83d\ude00ü\", here)"]}})j";
  const std::string text = fmt::format("\xEF\xBB\xBF{{{},\r\n/* é */ \"data\": {{\"train\": {}}},\r\n{}}}",
                                       kObjects, kSplit, line);
  const Config config = parse_config(text, "model.json");
  const auto& call = std::get<ast::Call>(ast::expressions_of(config.functions[0].body[0])[0]->node);
  const Location here = call.arguments.at(1)->where;
  CHECK(here.line == 3);
  CHECK(here.column == line.find("here") + 1 - 2);  // Two characters before it take two bytes each.
  CHECK(here.end_column == here.column + 4);
  CHECK(here.begin == std::string_view("f(\"é😀ü\", ").size());

  CHECK(locate(config, "/objects").column == 2);
  CHECK(locate(config, "/data/train").column == 18);
  const Location size = locate(config, "/data/train/batch_size");
  CHECK(size.end_column - size.column == 1);
  CHECK(locate(config, "/data/train/shuffle").pointer == "/data/train");
}

TEST_CASE("a mistake is refused with its place and the way out") {
  const auto [more, column, message, help] = GENERATE(table<std::string, int, std::string, std::string>({
      {R"("epoch": 2)", 1, "unknown key `epoch`", "did you mean `epochs`?"},
      {R"("seed": 1, "seed": 2)", 12, "given twice, first on line 2", "keep one"},
      {R"("seed": 1,)", 10, "no comma after the last", "remove"},
      {R"("seed": 1 "epochs": 2)", 11, "not valid JSON", "comma may be missing"},
      {R"('seed': 1)", 1, "not valid JSON", "double quotes"},
      {R"("seed": True)", 9, "not valid JSON", "lower case"},
      {R"(# a note)", 1, "not valid JSON", "starts with //"},
      {R"("torch": "C:\data")", 14, "backslash", "\\\\"},
      {"\"torch\": \"\xE9 \"", 12, "UTF-8", "save the file as UTF-8"},
      {R"("epochs": 1.5)", 11, "whole number from 1 up, not 1.5", ""},
      {R"("seed": 1e999)", 9, "overflow", ""},
      {R"("torch": 2.4)", 10, "must be a string", "double quotes"},
      {R"("weights": {"modle": "w"})", 13, "no `modle`", "did you mean `model`?"},
      {R"("phases": [{"name": "a", "data": "val"}])", 35, "no `val`", "choose from `train`"},
      {R"("phases": [{"name": "a", "data": "train", "step": "x"}])", 52, "must be a list", "brackets"},
      {R"("phases": [{"name": "a", "data": "train", "after": ["break"]}])", 54, "belongs in a loop", ""},
      {R"("phases": [{"name": "a", "data": "train", "step": ["return"]}])", 53, "belongs in a function", ""},
      {R"("modules": {"Net": {}})", 13, "has no `forward`", "add the key"},
      {R"("modules": {"Net": {"inputs": ["self"], "forward": []}})", 33, "`self` is passed", "remove"},
      {R"("functions": {"f": {"inputs": ["a=1", "b"], "body": []}})", 40, "no default", "before"},
      {R"("functions": {"my-f": {"body": []}})", 15, "cannot be used as a name", "underscores"},
      {R"("ignore": [{"rule": "non-finite"}])", 12, "has no `reason`", ""},
      {R"("$schema": )" + std::string(100000, '['), 75, "more than 64 levels", ""},
  }));
  const InputError error = refusal_of([&text = more] { config_with(text); });
  CHECK_THAT(error.what(), has_text(message));
  CHECK_THAT(error.help, has_text(help));
  CHECK(error.where->line == 2);
  CHECK(error.where->column == column);
}

TEST_CASE("the standard loop says what it lacks") {
  const auto refusal = [](const std::string& text) {
    return std::string(refusal_of([&] { parse_config(text, "m.json"); }).what());
  };
  CHECK_THAT(refusal(fmt::format(R"({{"objects": {{"model": "1"}}, "data": {{"train": {}}}}})", kSplit)),
             has_text("an object named `optimizer`"));
  CHECK_THAT(refusal(fmt::format(R"({{{}, "data": {{"a": {{"columns": {{"x": "x"}}, "batch_size": 1}}}}}})",
                                 kObjects)),
             has_text("a column named `y`"));
}

TEST_CASE("a file that is no config says what it is") {
  const Scratch scratch;
  const auto refusal = [](const std::filesystem::path& file) {
    return refusal_of([&] { load_config(file); });
  };
  CHECK_THAT(refusal(scratch.write("model.json", "")).what(), has_text("is empty"));
  CHECK(refusal(scratch.folder() / "modle.json").help == "did you mean `model.json`?");
  CHECK_THAT(refusal(scratch.folder()).what(), has_text("Is a directory"));
  CHECK_THAT(refusal(scratch.write("wide.json", "\xFF\xFE{")).what(), has_text("UTF-16"));
  CHECK_THAT(refusal(scratch.write("train.py", "import torch")).help, has_text("culprit watch"));
}
