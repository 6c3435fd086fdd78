#include "probes/rules/non_finite/thresholds.h"
#include "tests/probes/rules/fake_host.h"
#include "tests/support/catch.h"

namespace culprit::probes {
namespace {

using Use = NonFinite::Use;

/// A training loop, told a step at a time.
class Loop {
 public:
  void train(int steps = 1) {
    while (steps-- > 0) {
      host.backward(host.call("mean", {host.weight("w")}));
      host.step();
    }
  }
  /// The loop looks at a NaN loss, and leaves the step out.
  void skip(int steps = 1) {
    while (steps-- > 0) meet(spoil(), Use::Inspected);
  }
  void overflow(double scale) { meet(spoil(), Use::Overflowed, scale); }

  FakeHost::Tensor* spoil() { return host.call("log", {host.weight("w")}); }
  void meet(FakeHost::Tensor* value, Use use, double scale = 0) {
    const CallSite cause = host.debugger.history.at(value->last_write)->site;
    const auto trace = [cause] { return NanTrace{.origin = NanTrace::Origin::Op, .cause = cause}; };
    host.debugger.emit(NonFinite{use, value->last_write, "log", value->last_write, scale, false, trace});
  }

  /// "clean", or the only finding's severity, and whether training stalled.
  std::string verdict() {
    const std::vector<Finding> findings = host.finish();
    if (findings.empty()) return "clean";
    REQUIRE(findings.size() == 1);
    CHECK(findings[0].cause.op == "log");
    if (findings[0].evidence.value("stalled", false)) return "stalled";
    return findings[0].severity == Severity::Error ? "error" : "warning";
  }

  FakeHost host{"non-finite"};
};

TEST_CASE_METHOD(Loop, "a NaN that is trained on is an error, even if the loop looked at it") {
  auto* loss = spoil();
  meet(loss, Use::Inspected);
  host.backward(loss);
  meet(loss, Use::Backpropagated);
  host.step();
  CHECK(verdict() == "error");
}

TEST_CASE_METHOD(Loop, "a NaN that nothing looks at is an error, whatever follows") {
  meet(spoil(), Use::Returned);
  train(5);
  CHECK(verdict() == "error");
}

TEST_CASE_METHOD(Loop, "a step that the loop skips is a warning") {
  skip();
  train(5);
  CHECK(!host.debugger.has_found_error());  // That would silence other rules.
  CHECK(verdict() == "warning");
}

TEST_CASE_METHOD(Loop, "a skipped step that has spoiled a buffer is an error") {
  host.spoiled = {"norm.running_var"};
  auto* value = spoil();
  meet(value, Use::Inspected);
  meet(value, Use::Stored);
  train(5);
  CHECK(verdict() == "error");
}

TEST_CASE_METHOD(Loop, "a loop that skips most of its steps has stalled") {
  for (int round = 0; round < 4; ++round) {
    skip(2);
    train();
  }
  CHECK(verdict() == "stalled");
}

TEST_CASE_METHOD(Loop, "so has one that stops learning after a long, healthy start") {
  train(100);
  skip(non_finite::kMostSkipsInARow + 1);
  CHECK(verdict() == "stalled");
}

TEST_CASE_METHOD(Loop, "overflows are normal while training gets somewhere") {
  for (int power = 16; power > 4; --power) overflow(std::exp2(power));
  train();
  overflow(16);
  CHECK(verdict() == "clean");
}

TEST_CASE_METHOD(Loop, "a run that ends while its scaler still backs off is not clean") {
  for (int power = 16; power > 4; --power) overflow(std::exp2(power));
  CHECK(verdict() == "warning");
}

TEST_CASE_METHOD(Loop, "a scale that falls to nothing has stalled") {
  train(3);
  for (int power = 16; power > -40; --power) overflow(std::exp2(power));
  CHECK(verdict() == "stalled");
}

}  // namespace
}  // namespace culprit::probes
