// Each fault runs in a process of its own, since it ruins the CUDA context.
#include <nlohmann/json.hpp>

#include "tests/cuda/support.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

using namespace culprit::testing;
using Json = nlohmann::json;

namespace {

struct Watched {
  Finished program;
  std::vector<Json> records;

  const Json& incident() const { return records.at(1).at("incident"); }
};

Watched watch(const std::string& program, const std::string& steps, const std::string& settings = "") {
  const Scratch scratch;
  Watched watched{run_command(
      settings + " CULPRIT_WATCH_DIR=" + shell_word(scratch.folder()) +
      " CUDA_INJECTION64_PATH=" + shell_word(beside_tests("../lib/culprit/libculprit_inject.so")) + " " +
      shell_word(beside_tests(program)) + " " + steps + " 2>/dev/null")};
  for (const auto& entry : std::filesystem::directory_iterator(scratch.folder())) {
    std::ifstream file(entry.path());
    for (std::string line; std::getline(file, line);) watched.records.push_back(Json::parse(line));
  }
  return watched;
}

void check_healthy(const std::string& program) {
  const Watched watched = watch(program, "harmless pass graph-pass");
  CHECK(watched.program.output == "CUDA error 0\n");
  REQUIRE(watched.records.size() == 1);
  CHECK(watched.records[0]["record"] == "attached");
}

void check_assert(const std::string& program) {
  const Watched watched = watch(program, "pass harmless fail harmless harmless", "RANK=3");
  CHECK(watched.program.output == "CUDA error 710\n");
  REQUIRE(watched.records.size() == 2);
  const Json& cause = watched.incident()["cause"];
  CHECK(cause["kernel"] == "asserting");
  CHECK(cause["rank"] == 3);
  CHECK(cause.at("op") == "culprit::testing::launch_asserting");
  CHECK_THAT(cause.at("file").get<std::string>(), has_text("/traps.c"));
  CHECK(cause.at("line") > 0);

  CHECK(watch(program, "graph-fail").incident()["cause"]["kernel"] == "a CUDA graph");
}

void check_illegal_address(const std::string& program) {
  const Json vague = watch(program, "harmless wild").incident();
  CHECK(vague["evidence"]["exact"] == false);
  CHECK(vague["evidence"]["suspects"].at(1)["kernel"] == "wild_write");

  const Json exact = watch(program, "harmless wild harmless", "CULPRIT_SYNC=all").incident();
  CHECK(exact["evidence"]["error"] == "illegal address (CUDA error 700)");
  CHECK(exact["cause"]["kernel"] == "wild_write");
  CHECK(exact["cause"].at("op") == "culprit::testing::launch_wild_write");
}

/// The steps that load two libraries with the names of the adapter and its rules.
std::string load_adapter(const Scratch& scratch) {
  std::string steps;
  for (const char* name : {"libculprit_rules.so", "adapter-0123.so"}) {
    std::filesystem::copy_file(beside_tests("fakes/torch/libtorch_cuda.so"), scratch.folder() / name);
    steps += shell_word(scratch.folder() / name) + " ";
  }
  return steps;
}

void check_injection(const std::string& program) {
  SECTION("a healthy program") { check_healthy(program); }
  SECTION("an assert") { check_assert(program); }
  SECTION("an illegal address") { check_illegal_address(program); }
}

}  // namespace

TEST_CASE("injection into a program on a simulated GPU") { check_injection("fake_trap_program"); }

TEST_CASE("injection into a program on a GPU", "[gpu]") {
  if (run_command(shell_word(beside_tests("trap_program"))).status == kExitNoGpu) {
    return skip_for_lack_of_gpu("CUDA does not start");
  }
  check_injection("trap_program");
}

TEST_CASE("beside the adapter, only an extension's kernel is waited for") {
  const Scratch scratch;
  const std::string adapter = load_adapter(scratch), step = "torch-pass torch-pass graph-pass ";
  const auto waits = [](const std::string& steps, const std::string& settings = "") {
    return watch("fake_torch_program", steps, settings).program.output;
  };
  CHECK(waits(step) == "3 waits\n");
  CHECK(waits(adapter + step) == "0 waits\n");
  CHECK(waits(adapter + step, "CULPRIT_SYNC=all") == "3 waits\n");
  CHECK(waits(adapter + step, "CUDA_LAUNCH_BLOCKING=1") == "3 waits\n");
  CHECK(waits(adapter + "extension-pass extension-pass") == "2 waits\n");

  const Json caught = watch("fake_torch_program", adapter + step + "extension-fail torch-pass").incident();
  CHECK(caught["evidence"]["exact"] == true);
  CHECK(caught["cause"].at("op") == "culprit::testing::launch_asserting");

  // The extension's launch only notices it.
  const Json late = watch("fake_torch_program", adapter + "torch-fail extension-pass").incident();
  CHECK(late["cause"] == Json{{"kernel", "asserting"}});
}

TEST_CASE("injection says so when another tool has CUPTI") {
  const Watched watched = watch("fake_trap_program", "fail", "FAKE_CUPTI_TAKEN=1");
  CHECK(watched.program.status == 1);
  REQUIRE(watched.records.size() == 1);
  CHECK(watched.records[0]["record"] == "unattached");
  CHECK(watched.records[0]["reason"] == "CUPTI is in use by a profiler");
}
