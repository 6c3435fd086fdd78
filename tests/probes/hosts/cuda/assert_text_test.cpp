#include "probes/hosts/cuda/assert_text.h"

#include "tests/support/catch.h"

using namespace culprit::probes;
using namespace culprit::probes::cupti;

TEST_CASE("an assert line is split into its parts") {
  const AssertLine line =
      parse_assert_line(
          "/src/a.cu:12: void a::k(T *) [with T = float]: block: [1,2,3], thread: [40,0,0] Assertion "
          "`p && \"either `inf` or `nan`\"` failed.\r\n")
          .value();
  CHECK(line.file == "/src/a.cu");
  CHECK(line.line == 12);
  CHECK(line.block == std::array<std::int64_t, 3>{1, 2, 3});
  CHECK(line.thread[0] == 40);
  CHECK(line.expression == "p && \"either `inf` or `nan`\"");
}

TEST_CASE("an assert line may lack a function, and follow a progress bar") {
  const AssertLine line =
      parse_assert_line(
          " 10%|#  | 00:01: \rC:\\w\\Loss.cu:250: block: [0,0,0], thread: [2,0,0] Assertion `t >= 0` failed.")
          .value();
  CHECK(line.file == "C:\\w\\Loss.cu");
  CHECK(line.line == 250);
}

TEST_CASE("other lines are not taken for asserts") {
  const char* text = GENERATE("", "a.out: a.c:3: main: Assertion `x' failed.", "` failed. block: [",
                              "a.cu:1: k: block: [0,0], thread: [0,0,0] Assertion `x` failed.",
                              "block: [0,0,0], thread: [0,0,0] Assertion `x` failed.");
  CHECK_FALSE(parse_assert_line(text));
}

TEST_CASE("many lines fold into the lowest thread and a count") {
  AssertSummary summary;
  Json evidence = Json::object();
  CHECK_FALSE(summary.add("epoch 1"));
  summary.add_evidence(evidence);
  CHECK(evidence.empty());

  for (const std::string place : {"[0,1,0], thread: [0", "[7,0,0], thread: [9", "[7,0,0], thread: [4"}) {
    CHECK(summary.add("a.cu:5: k: block: " + place + ",0,0] Assertion `i < n` failed."));
  }
  summary.add_evidence(evidence);
  CHECK(evidence == Json::parse(R"({"assertion": "i < n", "assertion_at": "a.cu:5", "block": [7, 0, 0],
                                    "thread": [4, 0, 0], "threads": 3})"));
}
