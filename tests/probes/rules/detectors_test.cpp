#include "tests/probes/rules/fake_host.h"
#include "tests/support/catch.h"

namespace culprit::probes {
namespace {

FakeHost::Tensor* scores_of(FakeHost& host, Shape shape = {8, 4}) {
  return host.call("linear", {host.input({8, 4}), host.weight("head.weight")}, {.shape = std::move(shape)});
}

TEST_CASE("a rule whose events the host lacks is not checked") {
  CHECK(FakeHost("leaf-inplace").debugger.checked() == std::vector<std::string_view>{"leaf-inplace"});
  CHECK(FakeHost("leaf-inplace", kEvent<LeafWritten>).debugger.checked().empty());
}

TEST_CASE("leaf-inplace names the leaf, once for a line in a loop") {
  FakeHost host("leaf-inplace");
  const LeafWritten write{host.next_site(), host.weight("head.bias"), true};
  host.debugger.emit(write);
  host.debugger.emit(write);
  const std::vector<Finding> findings = host.finish();
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].evidence == Json{{"tensor", "head.bias"}, {"view", true}, {"in_forward", false}});
}

TEST_CASE("a fault beneath a library's loop is laid at the line that built the model") {
  const bool is_driven = GENERATE(true, false);
  FakeHost host("leaf-inplace");
  host.set_ups[SetUp::Layer] = host.next_site();
  CallSite site = host.next_site();
  site.library = host.next_site().line;
  if (is_driven) host.driver_line = site.line;
  host.debugger.emit(LeafWritten{site, host.weight("head.bias")});
  const Finding finding = host.finish().at(0);
  CHECK(finding.cause.line == (is_driven ? 1 : 2));
  CHECK(finding.symptom.line == 2);
  CHECK(finding.chain.at(0).line == 3);
}

TEST_CASE("graph-reuse tells a state that is carried from a result that is not made again") {
  const bool runs_again = GENERATE(true, false);
  FakeHost host("graph-reuse");
  const CallSite forward = host.debugger.history.at(scores_of(host)->last_write)->site;
  host.step();
  host.line = 0;
  if (runs_again) scores_of(host);
  host.debugger.emit(FreedNodeReached{forward, host.next_site()});
  CHECK(host.finish().at(0).evidence["only_graph"] == !runs_again);
}

TEST_CASE("double-softmax follows probabilities until they are scores again") {
  const auto [between, scalar, is_fault] = GENERATE(table<std::string, double, bool>({
      {"clone", NAN, true},
      {"add", 1e-8, true},
      {"clamp_min", NAN, true},
      {"mul", 0.5, true},
      {"mul", 30, false},
      {"div", 0.01, false},
      {"log", NAN, false},
      {"an_op_that_the_table_lacks", NAN, false},
  }));
  FakeHost host("double-softmax");
  auto* probabilities = host.call("softmax", {scores_of(host)});
  host.call("cross_entropy", {host.call(between, {probabilities}, {.scalar = scalar}), host.input({8})});
  const std::vector<Finding> findings = host.finish();
  REQUIRE(findings.size() == (is_fault ? 1 : 0));
  if (is_fault) CHECK(findings[0].cause.op == "softmax");
}

TEST_CASE("broadcast-loss minds predictions that repeat, and not targets that do") {
  const auto [prediction, target, faults] = GENERATE(table<Shape, Shape, std::size_t>({
      {{8, 1}, {8}, 1},
      {{8}, {8, 1}, 1},
      {{8, 1}, {8, 1}, 0},
      {{8, 4}, {4}, 0},
      {{8, 1}, {}, 0},
      {{0, 4}, {1, 4}, 0},
  }));
  FakeHost host("broadcast-loss");
  host.call(GENERATE("mse_loss", "sub"),
            {host.call("sigmoid", {scores_of(host, prediction)}), host.input(target)});
  CHECK(host.finish().size() == faults);
}

TEST_CASE("missing-zero-grad tells clearing a gradient from changing it") {
  const auto [op, scalar, faults] = GENERATE(table<std::string, double, std::size_t>({
      {"div_", 2, 1},
      {"clamp_", NAN, 1},
      {"mul_", 0, 0},
      {"zero_", NAN, 0},
      {"fill_", NAN, 0},
  }));
  FakeHost host("missing-zero-grad");
  auto* weight = host.weight("head.weight");
  for (int step = 0; step < 3; ++step) {
    host.backward(scores_of(host), {weight});
    host.step({weight});
    host.call(op, {weight->gradient}, {.scalar = scalar});
  }
  CHECK(host.finish().size() == faults);
}

TEST_CASE("eval-in-train-mode lets a result pass that goes on to be trained on") {
  const bool is_target = GENERATE(false, true);
  FakeHost host("eval-in-train-mode");
  host.gradients_enabled = false;
  host.model = &host;
  auto* output = host.call("dropout", {scores_of(host)}, {.mode = {.drops_values = true}});
  host.model = nullptr;
  auto* result = host.call("softmax", {output});
  host.gradients_enabled = true;
  host.backward(host.call(
      "mse_loss", {scores_of(host), is_target ? result : host.call("randn", {}, {.shape = Shape{8, 4}})}));
  host.step();
  CHECK(host.finish().size() == (is_target ? 0 : 1));
}

TEST_CASE("untrained-parameter names what no optimizer and no hand updates") {
  const bool by_hand = GENERATE(false, true);
  FakeHost host("untrained-parameter");
  auto *held = host.weight("body.weight"), *left_out = host.weight("head.weight");
  host.make_optimizer({held});
  host.backward(scores_of(host), {held, left_out});
  host.step({held});
  if (by_hand) host.call("sub_", {left_out, left_out->gradient});
  const std::vector<Finding> findings = host.finish();
  REQUIRE(findings.size() == (by_hand ? 0 : 1));
  if (!by_hand) CHECK(findings[0].evidence["parameters"] == Json{"head.weight"});
}

TEST_CASE("untrained-parameter does not blame an optimizer whose step the run left out") {
  const bool saw_all_steps = GENERATE(false, true);
  FakeHost host("untrained-parameter");
  auto* weight = host.weight("head.weight");
  host.make_optimizer({weight});
  host.backward(scores_of(host), {weight});
  CHECK(host.finish({.saw_all_steps = saw_all_steps}).size() == (saw_all_steps ? 1 : 0));
}

TEST_CASE("eval-rnn-backward blames the call of eval(), and only once backward comes") {
  const auto [op, training, goes_back, faults] = GENERATE(table<std::string, bool, bool, std::size_t>({
      {"lstm", false, true, 1},
      {"lstm", true, true, 0},
      {"lstm", false, false, 0},
      {"lstm_cell", false, true, 0},
  }));
  FakeHost host("eval-rnn-backward");
  host.switched_at = host.next_site();
  auto* output = host.call(op, {scores_of(host)}, {.mode = {.training = training}});
  if (goes_back) host.backward(output);
  const std::vector<Finding> findings = host.finish();
  REQUIRE(findings.size() == faults);
  if (faults > 0) CHECK(findings[0].cause.line == 1);
}

TEST_CASE("no-grad-path blames the cut, and not the ops after it") {
  const auto [op, enabled, cut] = GENERATE(table<std::string, bool, std::string>({
      {"detach", true, "detach"},
      {"relu", false, "no-grad"},
  }));
  FakeHost host("no-grad-path");
  auto* scores = scores_of(host);
  host.gradients_enabled = enabled;
  auto* cut_off = host.call(op, {scores});
  host.gradients_enabled = true;
  host.debugger.emit(RootWithoutGraph{.root = host.call("mean", {cut_off})->last_write});
  const std::vector<Finding> findings = host.finish();
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].cause.op == op);
  CHECK(findings[0].evidence["cut"] == cut);
}

TEST_CASE("graph-reuse tells a graph of this step from one that was carried in") {
  const bool carried = GENERATE(false, true);
  FakeHost host("graph-reuse");
  const CallSite forward = host.next_site();
  if (carried) host.step();
  host.debugger.emit(FreedNodeReached{.forward = forward, .backward = host.next_site()});
  CHECK(host.finish().at(0).evidence["carried"] == carried);
}

}  // namespace
}  // namespace culprit::probes
