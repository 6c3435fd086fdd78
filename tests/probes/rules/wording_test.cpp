#include <regex>

#include "probes/report/finding.h"
#include "tests/support/catch.h"

namespace culprit::probes {
namespace {

Incident incident(const std::string& rule, const char* evidence, const std::string& cause_op = "sub") {
  const Site cause{
      .pointer = "/phases/0/step/1", .file = "m.json", .line = 7, .op = cause_op, .pass = "forward"};
  const Site symptom{
      .file = "m.json", .line = 9, .module = "net.head", .op = "cross_entropy", .phase = "train"};
  return {rule, cause, symptom, {}, Json::parse(evidence)};
}

Finding worded(const std::string& rule, const char* evidence, const std::string& cause_op = "sub") {
  return describe(incident(rule, evidence, cause_op));
}

std::string advice(const Finding& finding) {
  std::string all;
  for (const Fix& fix : finding.fixes) all += fix.description + '\n';
  return all;
}

/// Keys of docs/rules.md, for any rule to choose from.
const Json kAllEvidence = Json::parse(R"({
  "sample": 3, "position": [1, 2], "split": "train", "column": "y", "location": "y.csv:5", "value": 4, "size": 4,
  "layer": {"module": "net.head", "type": "Linear", "argument": "out_features", "size": 4, "needed": 5},
  "offenders": 2, "samples": 40, "smallest": 0, "largest": 4, "assertion": "i < n", "error": "assert", "threads": 9,
  "block": 0, "thread": 1, "tensor": "net.w", "shape": [2], "saved_version": 1, "current_version": 2, "born": "inf",
  "operands": [{"shape": [2], "dtype": "float32", "value": 0, "min": 0, "max": 1}], "dtype": "float16", "harm": "gradient",
  "poisoned": ["net.w"], "growth": {"tensor": "net.w", "initial": 1, "first_step": 0, "magnitudes": [2, 4e9]}, "lr": 9,
  "eps": 1e-8, "reason": "no", "shapes": [[2, 1], [2]], "dtypes": ["int64", "float32"], "hint": "try", "batch_size": 1,
  "optimizer": "opt", "layer_type": "Dropout", "broadcast_shape": [2, 2], "parameters": ["net.w", "net.b"],
  "variable": "loss", "step": 2, "baseline": 1, "difference": 3, "tolerance": 0.1})");

/// The evidence that chooses between a rule's wordings.
const std::vector<std::pair<std::string, Json>> kVariants = {
    {"device-assert",
     Json::parse(R"([{"checks": "class", "origin": "data"}, {"checks": "index", "origin": "op"},
                                      {"origin": "op", "counts_places": true}, {"origin": "op", "by_collator": true},
                                      {"origin": "op", "library": "transformers", "topic": "classes"},
                                      {"checks": "probability"}, {"checks": "trap"}])")},
    {"invalid-op",
     Json::parse(R"([{"objection": "inference-tensor"}, {"objection": "function-view"}, {"length": 9},
                     {"fixed_rows": 8}, {"layout": "flatten"}, {"layout": "channels-first"},
                     {"layout": "join-features"}, {"fitted": true}, {"container": "tuple"},
                     {"misstep": "float16-weights"}, {"misstep": "no-gradients"}])")},
    {"inplace-conflict", Json::parse(R"([{"writer": "op"}, {"writer": "optimizer", "carried": true},
                                         {"writer": "ddp-broadcast"}, {"writer": "data"}, {"hooked": true}])")},
    {"eval-rnn-backward", Json::parse(R"([{}, {"intent": "freeze"}, {"intent": "intended"}])")},
    {"non-finite",
     Json::parse(R"([{}, {"origin": "op"}, {"origin": "sample"}, {"origin": "growth"}, {"origin": "rank"},
                                   {"origin": "checkpoint"}, {"origin": "compiled"}, {"origin": "input"}])")},
    {"untrained-parameter",
     Json::parse(R"([{"reason": "older-copy"}, {"reason": "plain-list"}, {"reason": "cleared"},
                     {"reason": "step-first"}, {"reason": "no-backward"}, {"reason": "one-class"},
                                            {"reason": "cut", "cut": "op"}, {"reason": "cut", "cut": "checkpoint"},
                                            {"reason": "rounding", "rate": 0.1}, {"reason": "zero-rate"},
                                            {"reason": "unregistered"}, {"reason": "frozen"},
                                            {"reason": "made-in-forward"}])")},
    {"train-in-eval-mode",
     Json::parse(R"([{"left_by": "evaluation", "norms": ["bn"]}, {"left_by": "loader"}])")},
    {"mixed-samples",
     Json::parse(R"([{"mixer": "recurrence", "batch_first": false, "axis": 0}, {"mixer": "softmax"},
                                      {"mixer": "reshape", "new_shape": [2]}, {"mixer": "flattening"}])")},
    {"ineffective-clipping", Json::parse(R"([{"reason": "before-unscale", "limit": 1, "loss_scale": 8},
                                             {"reason": "spent-iterator"}, {"reason": "other-parameters"}])")},
    {"schedule-mismatch", Json::parse(R"([{"reason": "stepped-too-often", "argument": "T_max", "length": 5},
                                          {"reason": "stepped-too-seldom"}, {"reason": "other-optimizer"},
                                          {"reason": "overrun"}, {"reason": "remade", "position": 1}])")},
    {"weights-not-loaded", Json::parse(R"([{"reason": "reinitialised", "loaded": 2},
                                           {"loaded": 1, "unexpected": ["fc"], "add_prefix": "net.", "renamed": 2}])")},
    {"repeated-data", Json::parse(R"([{"reason": "epoch-not-set"}, {"reason": "seed-in-loop", "seed": "1"},
                                      {"reason": "seed-in-loop", "generator": "torch.Generator"},
                                      {"reason": "workers-alike"}, {"reason": "epochs-alike", "generator": "g"}])")},
    {"unstable-formula",
     Json::parse(R"([{"formula": "log-sigmoid", "has_opponent": true}, {"formula": "logsumexp"}])")},
    {"memory-growth",
     Json::parse(R"([{"holds": "graph-chain", "holder": "total", "bytes_per_step": 4, "steps": 32},
                     {"holds": "graphs", "grows_if_detached": true}])")},
    {"out-of-memory",
     Json::parse(R"([{"requested": 8, "usage": {"leaked": 9}, "holds": "graphs"}, {"usage": {}}])")},
    {"graph-reuse", Json::parse(R"([{}, {"carried": true}, {"rivals": true}])")},
    {"no-grad-path",
     Json::parse(R"([{}, {"cut": "op"}, {"cut": "detach"}, {"cut": "no-grad"}, {"cut": "frozen"},
                     {"cut": "sample"}])")},
};

/// The marks that a missing part leaves in a sentence.
void require_whole_sentences(const Incident& given) {
  static const std::regex hole(
      R"(^[ ,:;]|  | [,;:)]|``|[ :=]$| \(\)|\bnull\b|\b(in|of|from|by|to|the|an?)$)");
  const Finding finding = describe(given);
  std::vector<std::string> sentences = finding.notes;
  sentences.insert(sentences.end(), {finding.message, finding.cause.label, finding.symptom.label});
  for (const Fix& fix : finding.fixes) sentences.push_back(fix.description);
  INFO(given.rule << " " << given.evidence.dump());
  REQUIRE_FALSE(finding.message.empty());
  for (const std::string& sentence : sentences) {
    INFO(sentence);
    CHECK_FALSE(std::regex_search(sentence, hole));
  }
}

TEST_CASE("wording holds up when evidence or a site is missing or of the wrong type") {
  std::vector<std::pair<std::string, Json>> variants = kVariants;
  for (const std::string_view rule : probe_names()) variants.emplace_back(rule, Json::parse("[{}]"));
  variants.emplace_back(kLossRegression, Json::parse("[{}]"));
  for (const auto& [rule, choices] : variants) {
    for (const Json& choice : choices) {
      require_whole_sentences({.rule = rule, .evidence = choice});
      Incident full = incident(rule, "{}");
      (full.evidence = kAllEvidence).update(choice);
      require_whole_sentences(full);
      for (const auto& item : kAllEvidence.items()) {
        Incident partial = full;
        partial.evidence[item.key()] = Json::object();
        require_whole_sentences(partial);
      }
    }
  }
}

TEST_CASE("a bad label is named with its sample and the valid range") {
  const Finding finding =
      worded("device-assert", R"({"checks": "class", "origin": "data", "value": 333, "size": 4,
      "sample": 37, "split": "train", "offenders": 1, "layer": {"module": "m", "argument": "out_features", "needed": 334}})");
  CHECK_THAT(finding.message, has_text("label 333 in sample 37 of the train split") && has_text("0..3"));
  CHECK_THAT(advice(finding), has_text("correct sample 37") && !has_text("334"));
}

TEST_CASE("advice for a bad label follows what the data looks like") {
  const auto advice_for = [](const char* evidence) {
    Incident given = incident("device-assert", R"({"checks": "class", "origin": "data", "size": 4,
        "layer": {"module": "net.head", "argument": "out_features", "needed": 5}})");
    given.evidence.update(Json::parse(evidence));
    return describe(given).fixes.at(0).description;
  };
  CHECK_THAT(advice_for(R"({"value": 255, "offenders": 9})"), has_text("ignore_index=255"));
  CHECK_THAT(advice_for(R"({"value": 4, "smallest": 1, "largest": 4})"), has_text("subtract 1"));
  CHECK_THAT(advice_for(R"({"value": 4, "smallest": 0, "largest": 4})"),
             has_text("out_features=5 on net.head"));
  CHECK_THAT(
      advice_for(
          R"({"value": 9, "smallest": 0, "largest": 9, "distinct": 2, "offenders": 40, "samples": 80})"),
      has_text("no gaps"));
  CHECK_THAT(advice_for(R"({"value": 58, "offenders_in_batch": 7})"), has_text("if they are real classes"));
  CHECK_THAT(advice_for(R"({"value": 2000, "size": 1000, "smallest": 0, "largest": 2999, "distinct": 100,
                            "offenders": 600, "samples": 900})"),
             has_text("out_features"));
  CHECK_THAT(
      advice_for(
          R"({"value": 5, "smallest": 0, "largest": 5, "distinct": 2, "offenders": 30, "samples": 80})"),
      has_text("out_features"));
}

TEST_CASE("a loss over classes gets a cast only where that is the cure") {
  const auto [op, shapes, dtypes, wanted] =
      GENERATE(table<std::string, std::vector<Shape>, std::vector<std::string>, std::string>({
          {"cross_entropy", {{8, 4}, {8}}, {"float32", "float32"}, ".long()"},
          {"cross_entropy", {{8}, {8, 4}}, {"int64", "float32"}, "swap"},
          {"cross_entropy", {{8}, {8}}, {"int64", "int64"}, "raw scores"},
          {"cross_entropy", {{8, 5, 4}, {8, 5}}, {"float32", "int64"}, "movedim"},
          {"nll_loss", {{8, 4}, {8, 4}}, {"float32", "int64"}, "argmax(1)"},
      }));
  const Site site{.file = "m.json", .line = 9, .op = op};
  const Finding finding = describe(
      {"invalid-op", site, site, {}, {{"reason", "wrong type"}, {"shapes", shapes}, {"dtypes", dtypes}}});
  REQUIRE(finding.fixes.size() == 1);
  CHECK_THAT(finding.fixes[0].description, has_text(wanted));
}

TEST_CASE("an indexed op gets a cast of the operand that is refused") {
  const auto [op, reason, dtypes,
              wanted] = GENERATE(table<std::string, std::string, std::vector<std::string>, std::string>({
      {"scatter_", "Expected dtype int64 for index", {"float32", "float32", "float32"}, "indices to int64"},
      {"scatter_",
       "Expected self.dtype to be equal to src.dtype",
       {"float32", "int64", "float64"},
       "values to float32"},
      {"index_put_",
       "requires the source and destination dtypes match",
       {"float32", "int64", "int64"},
       "values to float32"},
      {"scatter_add_",
       "Expected self.dtype to be equal to src.dtype",
       {"int64", "int64", "float32"},
       "written float32"},
      {"index", "tensors used as indices must be long", {"float32", "int64", "float32"}, "indices to int64"},
  }));
  const Site site{.file = "m.json", .line = 9, .op = op};
  const Finding finding =
      describe({"invalid-op",
                site,
                site,
                {},
                {{"reason", reason}, {"shapes", std::vector<Shape>(3, {8})}, {"dtypes", dtypes}}});
  REQUIRE(finding.fixes.size() == 1);
  CHECK_THAT(finding.fixes[0].description, has_text(wanted));
}

TEST_CASE("a refusal gets no edit that would only silence it") {
  const auto [op, evidence, wanted] = GENERATE(table<std::string, std::string, std::string>({
      {"is_nonzero", R"({"reason": "Boolean value of Tensor with more than one value", "dtypes": ["int64"]})",
       "make the loss first"},
      {"batch_norm", R"({"layout": "channels-first"})", "back again"},
      {"_pack_padded_sequence", R"({"reason": "Length of all samples has to be greater than 0"})",
       "empty samples"},
  }));
  const Site site{.file = "m.json", .line = 9, .op = op};
  const Finding finding = describe({"invalid-op", site, site, {}, Json::parse(evidence)});
  REQUIRE(finding.remedies.size() == 1);
  CHECK_THAT(finding.remedies[0].advice, has_text(wanted));
  CHECK(finding.remedies[0].changes.empty());
}

TEST_CASE("a label is not ignored where the data has just one value for each class") {
  const auto [evidence, wanted] = GENERATE(table<std::string, std::string>({
      {R"("value": 255, "size": 2, "values": 2, "offenders": 30, "smallest": 0, "largest": 255)",
       "number them 0..1"},
      {R"("value": -1, "size": 3, "values": 3, "offenders": 30, "smallest": -1, "largest": 1)",
       "number them 0..2"},
      {R"("value": -1, "size": 3, "values": 3, "offenders": 2, "smallest": -1, "largest": 1)",
       "ignore_index=-1"},
      {R"("value": 255, "size": 2, "values": 3, "offenders": 30, "smallest": 0, "largest": 255)",
       "ignore_index=255"},
  }));
  const std::string whole =
      R"({"checks": "class", "origin": "data", "distinct": 1, "samples": 90, )" + evidence + "}";
  const Finding finding = worded("device-assert", whole.c_str(), "cross_entropy");
  CHECK_THAT(finding.fixes.at(0).description, has_text(wanted));
}

TEST_CASE("a logarithm's input is clamped only if it is about 0") {
  const auto [least, is_clamped] = GENERATE(table<std::string, bool>({{"-1e-9", true}, {"-0.5", false}}));
  const std::string evidence =
      R"({"origin": "op", "born": "nan", "operands": [{"max": 1, "min": )" + least + "}]}";
  const Finding finding = worded("non-finite", evidence.c_str(), "log");
  const auto& guard = std::get<change::WrapOperand>(finding.remedies.at(0).changes.back());
  CHECK_THAT(guard.pattern, has_text(is_clamped ? "clamp_min" : "softplus"));
}

TEST_CASE("kl_div is told of a target of logarithms") {
  CHECK_THAT(advice(worded("non-finite", R"({"origin": "op", "born": "nan",
      "operands": [{"min": -2, "max": -1}, {"min": -3, "max": -1}]})",
                           "kl_div")),
             has_text("log_target=True"));
}

TEST_CASE("a probability just over 1 is not rounded to 1") {
  const Finding finding =
      worded("device-assert", R"({"checks": "probability", "value": 1.0000001, "low": 0, "high": 1})");
  CHECK_THAT(finding.message, has_text("1.0000001"));
}

TEST_CASE("train() is advised only where eval mode is not intended") {
  CHECK_THAT(advice(worded("eval-rnn-backward", R"({"intent": "forgotten"})")), has_text("train()"));
  CHECK_THAT(advice(worded("eval-rnn-backward", R"({"intent": "intended"})")), !has_text("train()"));
  CHECK_THAT(advice(worded("eval-rnn-backward", R"({"eval_intended": true})")), !has_text("train()"));
}

TEST_CASE("a graph from an earlier step is detached, not retained") {
  CHECK_THAT(advice(worded("graph-reuse", R"({"carried": true})")),
             has_text("detach") && !has_text("retain_graph"));
  CHECK_THAT(advice(worded("inplace-conflict", R"({"writer": "optimizer", "carried": true})")),
             has_text("detach"));
}

TEST_CASE("advice does not end the learning") {
  CHECK_THAT(
      advice(worded("inplace-conflict", R"({"writer": "optimizer", "carried": true, "only_graph": true})")),
      has_text("run the forward") && !has_text("detach"));
  CHECK_THAT(advice(worded("graph-reuse", R"({"carried": true, "only_graph": true})")), !has_text("detach"));
  CHECK_THAT(advice(worded("graph-reuse", R"({"rivals": true})")),
             has_text("give the first loss a detach()"));
  CHECK_THAT(advice(worded("eval-rnn-backward", R"({"intent": "freeze", "trained": true})")),
             has_text("train()") && !has_text("requires_grad_"));
  CHECK_THAT(advice(worded("leaf-inplace", R"({"in_forward": true})")),
             has_text("clone") && !has_text("no_grad"));
}

TEST_CASE("a logarithm of values that are all negative is not clamped") {
  const auto advice_for = [](const char* range) {
    const std::string evidence =
        std::string(R"({"origin": "op", "born": "nan", "operands": [)") + range + "]}";
    return advice(worded("non-finite", evidence.c_str(), "log"));
  };
  CHECK(advice_for(R"({"min": -3, "max": 0.5})").find("clamp_min") != std::string::npos);
  CHECK(advice_for(R"({"min": -3, "max": -0.2})").find("clamp_min") == std::string::npos);
}

TEST_CASE("advice for a value that an op made says why it is what it is") {
  const auto advice_for = [](const char* op, const char* value = "40") {
    Incident given = incident("device-assert", R"({"checks": "class", "origin": "op", "size": 4})", op);
    given.evidence["value"] = Json::parse(value);
    return advice(describe(given));
  };
  CHECK_THAT(advice_for("upsample_bilinear2d"), has_text("nearest"));
  CHECK_THAT(advice_for("to"), has_text("int64"));
  CHECK_THAT(advice_for("masked_fill", "-1"), has_text("ignore_index=-1"));
  CHECK_THAT(advice_for("bucketize", "4"), has_text("one too many"));
}

TEST_CASE("a library's own advice comes first, if its numbers are known") {
  const Finding finding = worded("device-assert", R"({"library": "transformers", "topic": "classes",
      "layer": {"size": 2, "needed": 3}})");
  CHECK_THAT(finding.fixes.at(0).description, has_text("num_labels=3"));
  CHECK_THAT(advice(worded("device-assert", R"({"library": "transformers", "topic": "classes"})")),
             !has_text("num_labels"));
}

TEST_CASE("the Inf that was born is told from the NaN that it became") {
  const Finding finding =
      worded("non-finite", R"({"origin": "op", "born": "inf", "value": "nan", "harm": "loss",
      "operands": [{"value": 1}, {"value": 0}]})",
             "aten::div");
  CHECK(finding.message == "`div` produced Inf from 1 / 0, which reached the loss as NaN");
}

TEST_CASE("severity depends on the harm done") {
  CHECK(worded("non-finite", R"({"skipped": true})").severity == Severity::Warning);
  CHECK(worded("non-finite", R"({"skipped": true, "poisoned": ["bn.running_mean"]})").severity ==
        Severity::Error);
  CHECK(worded("inplace-conflict", R"({"writer": "data"})").severity == Severity::Warning);
  CHECK(worded("inplace-conflict", R"({"writer": "fused-optimizer"})").severity == Severity::Error);
  for (const char* rule : {"missing-zero-grad", "eval-in-train-mode", "broadcast-loss", "double-softmax",
                           "untrained-parameter"}) {
    CHECK(worded(rule, "{}").severity == Severity::Warning);
  }
}

TEST_CASE("a label that the probe gave is kept") {
  Incident given = incident("leaf-inplace", "{}");
  given.cause.label = "in the library";
  CHECK(describe(given).cause.label == "in the library");
}

}  // namespace
}  // namespace culprit::probes
