#include "probes/hosts/engine/gpu/timeline.h"

#include "tests/support/catch.h"

using namespace culprit;
using namespace culprit::probes;

namespace {

std::vector<Json> events_of(const Json& trace, std::string_view category) {
  std::vector<Json> events;
  for (const Json& event : trace["traceEvents"]) {
    if (event["ph"] == "X" && event["cat"] == category) events.push_back(event);
  }
  return events;
}

const Location kLine{.pointer = "/phases/0/step/1", .line = 7};

/// A launch that takes the microsecond from `time`, and has that number as its correlation.
void launch(Timeline& timeline, const char* op, std::int64_t step, std::uint32_t time) {
  const engine::ConfigSite site{.where = &kLine, .op = op, .when = {.phase = 0, .step = step, .tick = step}};
  timeline.begin(site, "Map", time * 1000);
  timeline.on_kernel_launch(time, time * 1000 + 500);
  timeline.end(time * 1000 + 1000);
}

}  // namespace

TEST_CASE("launches nest in ops, and ops in steps") {
  Timeline timeline;
  launch(timeline, "linear", 0, 10);
  launch(timeline, "linear", 0, 12);
  launch(timeline, "relu", 0, 14);
  launch(timeline, "relu", 1, 20);
  const Json trace = Json::parse(timeline.to_json());
  const auto ops = events_of(trace, "op");
  REQUIRE(ops.size() == 3);
  CHECK(ops[0]["name"] == "linear");
  CHECK(ops[0]["dur"] == 3);
  CHECK(ops[0]["args"]["line"] == 7);
  CHECK(events_of(trace, "step").at(0)["dur"] == 5);
  CHECK(events_of(trace, "step").at(1)["ts"] == 10);
}

TEST_CASE("kernel runs find their ops though they come late, reordered or not at all") {
  Timeline timeline;
  for (std::uint32_t time = 1; time <= 4; ++time) launch(timeline, time == 1 ? "linear" : "relu", time, time);
  timeline.on_kernel_run({.kernel = "second", .correlation = 2, .start = 9000, .end = 9500});
  timeline.on_kernel_run({.kernel = "never_ended", .correlation = 3});
  timeline.on_kernel_run({.kernel = "not_ours", .correlation = 99, .start = 1, .end = 2});
  timeline.on_kernel_run({.kernel = "first", .correlation = 1, .start = 8000, .end = 9000});

  const Json trace = Json::parse(timeline.to_json());
  std::map<std::string, std::string> ops;
  for (const Json& kernel : events_of(trace, "kernel")) ops[kernel["name"]] = kernel["args"]["op"];
  CHECK(ops == decltype(ops){{"first", "linear"}, {"second", "relu"}});
  CHECK(trace["otherData"]["kernels_without_times"] == 2);
}

TEST_CASE("a timeline that is full says what it left out") {
  Timeline timeline(2);
  for (std::uint32_t time = 1; time <= 5; ++time) launch(timeline, "relu", 0, time);
  const Json trace = Json::parse(timeline.to_json());
  CHECK(events_of(trace, "launch").size() == 2);
  CHECK(events_of(trace, "op").at(0)["dur"] == 2);
  CHECK(trace["otherData"]["launches_left_out"] == 3);
}
