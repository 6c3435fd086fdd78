#include <nlohmann/json.hpp>

#include "tests/cuda/support.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

using namespace culprit::testing;
using Json = nlohmann::json;

namespace {

constexpr int kLineOfTrap = 6;

Json run_with_trap(const std::string& program, const std::string& trap, const std::string& sync) {
  const Scratch scratch;
  const auto config = scratch.write("model.json", R"json({
    "objects": {"model": "Linear(3, 2)"},
    "data": {"train": {"columns": {"x": {"generate": "torch.randn(16, 3)"}}, "batch_size": 4}},
    "phases": [{"name": "train", "data": "train", "step": [
      "loss = model(x).sum()",
      "if step == 2: print(')json" + trap + R"json(')",
      "loss.backward()"]}]})json");
  const Finished finished = run_command(program + " " + shell_word(config) + " " + sync);
  REQUIRE(finished.status == 0);
  Json report = Json::parse(finished.output);
  CHECK(report["status"] == "findings");
  CHECK(report["steps_completed"] == 2);
  CHECK(report["curves"]["train"]["loss"].size() == 2);
  CHECK(report["probes"]["cupti"]["ran"] == true);
  REQUIRE(report["findings"].size() == 1);
  return report["findings"][0];
}

void check_traps(const std::string& program) {
  SECTION("an assert") {
    Json finding = run_with_trap(program, "fail", "asserts");
    CHECK(finding["cause"]["kernel"] == "asserting");
    CHECK(finding["cause"]["line"] == kLineOfTrap);
    CHECK(finding["cause"]["step"] == 2);
    CHECK(finding["evidence"]["assertion"] == "threadIdx.x < limit");
    CHECK(finding["evidence"]["thread"][0] == 61);
    CHECK(finding["evidence"]["threads"] == 3);
  }
  SECTION("an illegal address") {
    Json vague = run_with_trap(program, "wild", "asserts");
    CHECK(vague["evidence"]["error"] == "illegal address (CUDA error 700)");
    CHECK(vague["evidence"]["suspects"].back()["line"] == kLineOfTrap);

    Json exact = run_with_trap(program, "wild", "all");
    CHECK(exact["cause"]["kernel"] == "wild_write");
    CHECK(exact["cause"]["line"] == kLineOfTrap);
  }
}

}  // namespace

TEST_CASE("a trap in a run on a simulated GPU gives a full report") {
  check_traps("CULPRIT_CUDA_MODULE=" + shell_word(beside_tests("fakes/libsimulated_cuda.so")) + " " +
              shell_word(beside_tests("fake_trap_in_run")));
}

TEST_CASE("a trap in a run on a GPU gives a full report", "[gpu]") {
  if (run_command(shell_word(beside_tests("trap_program"))).status == kExitNoGpu) {
    return skip_for_lack_of_gpu("CUDA does not start");
  }
  check_traps(shell_word(beside_tests("trap_in_run")));
}
