// The thresholds of the rules for faults that raise nothing. tests/watch/cases has them on real programs.
#include <numbers>

#include "probes/core/epochs.h"
#include "probes/rules/mixed_samples/tracker.h"
#include "tests/probes/rules/fake_host.h"
#include "tests/support/catch.h"

namespace culprit::probes {
namespace {

FakeHost::Tensor* logits_of(FakeHost& host) {
  return host.call("linear", {host.input({8, 4}), host.weight("weight")});
}

std::string reason_of(const std::vector<Finding>& findings) {
  REQUIRE(findings.size() <= 1);
  return findings.empty() ? "" : findings[0].evidence.value("reason", "");
}

TEST_CASE("unstable-formula minds only what can grow, and what no guard has touched") {
  const auto [before, after, scalar, faults] = GENERATE(table<std::string, std::string, double, std::size_t>({
      {"clone", "clone", NAN, 1},
      {"relu", "index", NAN, 1},
      {"clone", "rsub", 1 + 1e-10, 1},
      {"clone", "rsub", 1 + 1e-6, 0},
      {"clone", "add", 1e-8, 0},
      {"clone", "clamp_min", NAN, 0},
      {"tanh", "clone", NAN, 0},
      {"clamp", "clone", NAN, 0},
      {"an_op_that_the_table_lacks", "clone", NAN, 0},
  }));
  FakeHost host("unstable-formula");
  auto* chances = host.call("sigmoid", {host.call(before, {logits_of(host)})});
  host.backward(host.call("log", {host.call(after, {chances}, {.scalar = scalar})}));
  CHECK(host.finish().size() == faults);
}

TEST_CASE("unstable-formula gives one finding for a loss's terms, and a note where an opponent trains") {
  const bool has_opponent = GENERATE(false, true);
  FakeHost host("unstable-formula");
  host.make_optimizer({});
  if (has_opponent) host.make_optimizer({});
  auto* real = host.call("log", {host.call("sigmoid", {logits_of(host)})});
  auto* fake =
      host.call("log", {host.call("rsub", {host.call("sigmoid", {logits_of(host)})}, {.scalar = 1})});
  host.backward(host.call("add", {real, fake}));
  const std::vector<Finding> findings = host.finish();
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].severity == (has_opponent ? Severity::Note : Severity::Warning));
}

TEST_CASE("a non-finite finding replaces the warning of its own formula, and no other") {
  const auto at = [](std::string rule, int line) {
    return describe({std::move(rule), {.file = "train.py", .line = line}});
  };
  std::vector findings{at("unstable-formula", 3), at("unstable-formula", 7), at("non-finite", 7)};
  drop_explained(findings);
  REQUIRE(findings.size() == 2);
  CHECK(findings[0].cause.line == 3);
  CHECK(findings[1].rule == "non-finite");
}

TEST_CASE("a long pass of training is counted across many of validation") {
  Epochs epochs;
  const DataPass training{.number = 1};
  epochs.on(PassBegan{training});
  for (int batch = 0; batch < 50; ++batch) {
    epochs.on(BatchLoaded{training});
    epochs.on(Backward{});
    epochs.on(PassBegan{DataPass{.number = 2 + batch}});
  }
  const DataPass next{.number = 100};
  epochs.on(PassBegan{next});
  for (int batch = 0; batch < 2; ++batch) {
    epochs.on(BatchLoaded{next});
    epochs.on(Backward{});
  }
  CHECK(epochs.batches() == 50);
}

TEST_CASE("schedule-mismatch tells the unit that a schedule is sized in") {
  using Formula = double (*)(double);
  constexpr int kEpochs = 10, kBatches = 12;
  const auto [argument, length, by_batch, formula, reason] =
      GENERATE(table<std::string, double, bool, Formula, std::string>({
          {"T_max", 10, true, [](double at) { return 1 + std::cos(std::numbers::pi * at / 10); },
           "stepped-too-often"},
          {"T_max", 10, false, [](double at) { return 1 + std::cos(std::numbers::pi * at / 10); }, ""},
          {"T_max", 12, true, [](double at) { return 1 + std::cos(std::numbers::pi * at / 12); }, ""},
          {"T_max", 120, true, [](double at) { return 1 + std::cos(std::numbers::pi * at / 120); }, ""},
          {"T_max", 120, false, [](double at) { return 1 + std::cos(std::numbers::pi * at / 120); },
           "stepped-too-seldom"},
          {"gamma", 0.8, true, [](double at) { return std::pow(0.8, at); }, "stepped-too-often"},
          {"gamma", 0.95, true, [](double at) { return std::pow(0.95, at); }, ""},
          {"milestones", 7, true, [](double at) { return at < 7 ? 1 : 0.1; }, "stepped-too-often"},
          {"total_iters", 7, true, [](double at) { return std::min(at + 1, 8.0); }, ""},
      }));
  FakeHost host("schedule-mismatch");
  auto* weight = host.weight("weight");
  host.make_optimizer({weight});
  host.debugger.emit(ScheduleMade{
      host.next_site(), weight, &host, "Schedule", {{argument, length}}, host.rate = formula(0)});
  double position = 0;
  for (int epoch = 1; epoch <= kEpochs; ++epoch) {
    const DataPass pass{.number = epoch};
    host.debugger.emit(PassBegan{pass});
    for (int batch = 1; batch <= kBatches; ++batch) {
      host.debugger.emit(BatchLoaded{pass});
      host.backward(weight);
      host.step({weight});
      if (!by_batch && batch < kBatches) continue;
      host.rate = formula(++position);
      host.debugger.emit(ScheduleStepped{host.next_site(), weight, position, host.rate});
    }
  }
  CHECK(reason_of(host.finish()) == reason);
}

TEST_CASE("untrained-parameter lets a rate be 0 for a while, and tells of a long run before its end") {
  const auto [steps_at_zero, steps, early, late] = GENERATE(table<int, int, std::size_t, std::string>({
      {10, 40, 0, ""},
      {40, 40, 0, "zero-rate"},
      {1000, 1000, 1, "zero-rate"},
  }));
  FakeHost host("untrained-parameter");
  auto* weight = host.weight("weight");
  host.make_optimizer({weight});
  for (int step = 0; step < steps; ++step) {
    host.line = 1;
    host.rate = step < steps_at_zero ? 0 : 0.1;
    host.backward(weight, {weight});
    host.step({weight});
  }
  CHECK(host.verdicts() == early);
  CHECK(reason_of(host.finish()) == late);
}

TEST_CASE("a verdict that waits for the end outlives its optimizer, whose handle the next one takes") {
  FakeHost host("untrained-parameter");
  const bool is_new_model = GENERATE(true, false);
  auto* weight = host.weight("weight");
  for (const double rate : {0.0, 0.1}) {
    if (is_new_model) weight->last_write = kNoWrite;
    host.make_optimizer({weight});
    host.rate = rate;
    for (int step = 0; step < 40; ++step) {
      host.line = 1;
      host.backward(weight, {weight});
      host.step({weight});
    }
  }
  // The same model has only had a stage at rate 0.
  CHECK(reason_of(host.finish()) == (is_new_model ? "zero-rate" : ""));
}

TEST_CASE("an optimizer that never stepped is blamed, and not the next one, which takes its handle") {
  FakeHost host("untrained-parameter");
  auto *idle = host.weight("idle"), *trained = host.weight("trained");
  host.make_optimizer({idle});
  host.backward(idle, {idle});
  host.make_optimizer({trained});
  host.backward(trained, {trained});
  host.step({trained});
  const std::vector<Finding> findings = host.finish();
  REQUIRE(reason_of(findings) == "never-stepped");
  CHECK(findings[0].cause.line == 1);
}

TEST_CASE("weights-not-loaded tells a new head from keys that do not fit") {
  const auto [loaded, missing, unexpected, reason] =
      GENERATE(table<int, std::string, std::string, std::string>({
          {0, "a.0 a.1", "module.a.0 module.a.1", "unmatched"},
          {1, "encoder.0 encoder.1", "backbone.0 backbone.1", "unmatched"},
          {0, "a b c", "state_dict", "unmatched"},
          {2, "head.0 head.1", "fc.0 fc.1", ""},
          {4, "head", "a b c d e f g h i", ""},
          {1, "a b c d e f", "", ""},
      }));
  FakeHost host("weights-not-loaded");
  WeightsLoaded::Keys keys;
  for (int i = 0; i < loaded; ++i) keys.loaded.push_back({"loaded", {4, 4}, host.weight("loaded")});
  for (auto [names, listed] : {std::pair(missing, &keys.missing), {unexpected, &keys.unexpected}}) {
    std::istringstream words(names);
    for (std::string name; words >> name;) listed->push_back({name, {4, 4}, host.weight(name)});
  }
  keys.given = loaded + std::ssize(keys.unexpected);
  host.debugger.emit(WeightsLoaded{host.next_site(), [&] { return keys; }});
  host.backward(logits_of(host));
  CHECK(reason_of(host.finish()) == reason);
}

TEST_CASE("memory-growth takes plain tensors for a leak only if they never stop piling up") {
  const auto [limit, epoch, faults] =
      GENERATE(table<std::size_t, int, std::size_t>({{1000, 1000, 1}, {50, 1000, 0}, {1000, 55, 0}}));
  FakeHost host("memory-growth");
  host.make_optimizer({});
  host.kept.push_back({"outputs"});
  for (int step = 0; step < 100; ++step) {
    host.line = 1;
    auto* output = host.call("relu", {host.input({8, 4})});
    if (step % epoch == 0) host.live.clear();
    if (host.live.size() < limit) {
      host.live.push_back(
          {output, 4096, host.debugger.history.at(output->last_write)->site, output->last_write});
      host.kept[0].storages.push_back(output);
    }
    host.backward(logits_of(host));
    host.step();
  }
  const std::vector<Finding> findings = host.finish();
  REQUIRE(findings.size() == faults);
  if (faults == 0) return;
  CHECK(findings[0].evidence["holder"] == "outputs");
  CHECK(findings[0].evidence["bytes_per_step"] == 4096);
}

TEST_CASE("out-of-memory blames what keeps the graphs, and counts their activations as leaked") {
  const bool is_kept = GENERATE(false, true);
  FakeHost host("out-of-memory");
  const CallSite layer = host.next_site(), loss = host.next_site();
  host.live.push_back({.storage = host.weight("weight"), .bytes = 1000, .role = Allocation::Role::Parameter});
  Container losses{.name = "losses", .holds_graphs = true};
  for (int batch = 0; batch < 10; ++batch) {
    host.live.push_back({.storage = host.input({}), .bytes = 1000, .site = layer, .had_graph = true});
    host.live.push_back({.storage = host.input({}), .bytes = 4, .site = loss, .had_graph = true});
    losses.storages.push_back(host.live.back().storage);
  }
  if (is_kept) host.kept = {losses};
  host.debugger.emit(AllocationFailed{host.next_site(), 1000, true, host.live});
  const Finding finding = host.finish().at(0);
  CHECK(finding.cause.line == (is_kept ? 2 : 1));
  CHECK(finding.evidence["usage"][is_kept ? "leaked" : "activations"] == 10040);
  CHECK(finding.evidence["usage"]["parameters"] == 1000);
}

TEST_CASE("a view meets the samples of its storage on one axis, on none, or scrambled") {
  // The storage is [5, 8, 6], with 8 samples on the second axis.
  const auto [shape, strides, axis, inner, scrambled] =
      GENERATE(table<Shape, Shape, int, std::int64_t, bool>({
          {{5, 8, 6}, {48, 6, 1}, 1, 1, false},
          {{8, 5, 6}, {6, 48, 1}, 0, 1, false},
          {{40, 6}, {6, 1}, 0, 1, false},
          {{5, 16, 3}, {48, 3, 1}, 1, 2, false},
          {{8, 5, 6}, {30, 6, 1}, -1, 1, true},
          {{8, 30}, {30, 1}, -1, 1, true},
          {{5, 2, 4, 6}, {48, 24, 6, 1}, -1, 1, false},
          {{5, 6}, {48, 1}, -1, 1, false},
          {{8, 5, 0}, {30, 6, 1}, -1, 1, false},
      }));
  const auto placement = mixed_samples::placement_in({.shape = shape, .strides = strides}, {6, 8})
                             .value_or(mixed_samples::Placement());
  CHECK(placement.axis == axis);
  CHECK(placement.inner == inner);
  CHECK((placement.scrambled_axes != 0) == scrambled);
}

TEST_CASE("the samples are lost at a layer that has no outputs") {
  const History history(16);
  mixed_samples::Tracker tracker(history, mixed_samples::Tracker::Belief::InData);
  const Shape shape{8, 4}, strides{4, 1}, empty_shape{8, 0}, empty_strides{1, 1};
  WriteId loaded = 0, made = kNoWrite;
  const TensorInfo batch{.last_write = &loaded, .storage = &loaded, .shape = shape, .strides = strides};
  const TensorInfo result{
      .last_write = &made, .storage = &made, .shape = empty_shape, .strides = empty_strides};
  tracker.start(batch, 0, mixed_samples::Source::Loader);
  const OpCall call{.op = &op_named("linear"), .operands = {&batch, 1}, .results = {&result, 1}};
  const std::vector<mixed_samples::Input> inputs = tracker.inputs_of(call);
  REQUIRE(inputs.size() == 1);
  CHECK(tracker.follow(call, inputs));
}

}  // namespace
}  // namespace culprit::probes
