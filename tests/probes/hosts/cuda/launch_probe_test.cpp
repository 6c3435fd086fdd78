#include "probes/hosts/cuda/launch_probe.h"

#include <elf.h>

#include <set>

#include "probes/hosts/cuda/trap.h"
#include "tests/support/catch.h"

using namespace culprit::probes;
using namespace culprit::probes::cupti;

namespace {

constexpr int kAssert = 710;
constexpr int kIllegalAddress = 700;

const int handles[3] = {};
const Stream kMain{&handles[0], &handles[1]};
const Stream kSide{&handles[0], &handles[2]};
const Stream kWholeContext{&handles[0]};

template <class T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// The smallest module with one kernel.
std::string cubin_of(const std::string& kernel, bool asserts) {
  const std::string names = std::string("\0__assertfail\0.nv.info.", 23) + kernel + '\0';
  const std::string symbols = bytes_of(Elf64_Sym{}) + bytes_of(Elf64_Sym{.st_name = asserts ? 1U : 0U});
  const std::string info = asserts ? std::string("\x04\x0f\x04\0\x01\0\0\0", 8) : "";

  Elf64_Ehdr header{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
                    .e_shoff = sizeof(Elf64_Ehdr),
                    .e_shnum = 3};
  const std::size_t start = sizeof header + 3 * sizeof(Elf64_Shdr);
  const Elf64_Shdr sections[] = {
      {.sh_type = SHT_STRTAB, .sh_offset = start, .sh_size = names.size()},
      {.sh_type = SHT_SYMTAB, .sh_offset = start + names.size(), .sh_size = symbols.size()},
      {.sh_name = 14, .sh_offset = start + names.size() + symbols.size(), .sh_size = info.size()}};
  return bytes_of(header) + bytes_of(sections) + names + symbols + info;
}

struct Session {
  explicit Session(Sync sync = Sync::Asserts, bool has_adapter = false)
      : probe(sync, [this, has_adapter] {
          ++stack_walks;
          return Launcher{in_pytorch, has_adapter};
        }) {
    probe.on_module(cubin_of("add", false));
    probe.on_module(cubin_of("gather", true));
  }

  LaunchProbe::Moment start(const std::string& kernel, const Stream& stream = kMain) {
    const char* name = names[in_pytorch].insert(kernel).first->c_str();
    const auto [moment, wait_first] = probe.on_launch(name, name, stream);
    if (wait_first) idle(stream);
    return moment;
  }
  /// Whether the probe asks for a wait after it.
  bool launch(const std::string& kernel, const Stream& stream = kMain) {
    last = start(kernel, stream);
    return probe.on_queued(last);
  }
  bool launch_in_pytorch(const std::string& kernel, const Stream& stream = kMain) {
    in_pytorch = true;
    const bool waits = launch(kernel, stream);
    in_pytorch = false;
    return waits;
  }
  void idle(const Stream& stream = kMain) { probe.on_idle(stream, probe.now()); }

  LaunchProbe probe;
  LaunchProbe::Moment last = 0;
  std::set<std::string> names[2];  ///< Their addresses are the handles, for the program and for PyTorch.
  bool in_pytorch = false;
  int stack_walks = 0;
};

constexpr bool kWithAdapter = true;

std::vector<std::string> names_of(const Trap& trap) {
  std::vector<std::string> names;
  for (const Launch& launch : trap.suspects) names.push_back(launch.kernel);
  return names;
}

using Names = std::vector<std::string>;

}  // namespace

TEST_CASE("the probe waits only after kernels that can assert") {
  Session session;
  CHECK_FALSE(session.launch("add"));
  CHECK(session.launch("gather"));
  CHECK(session.launch("from_a_module_that_was_missed"));
  CHECK(Session(Sync::All).launch("add"));
}

TEST_CASE("a module that arrives inside its first launch counts for that launch") {
  LaunchProbe probe(Sync::Asserts);
  const auto launch = probe.on_launch(handles, "late", kMain).moment;
  probe.on_module(cubin_of("late", false));
  CHECK_FALSE(probe.on_queued(launch));
}

TEST_CASE("a name that two modules use can assert if either can") {
  const bool asserting_first = GENERATE(true, false);
  Session session;
  session.probe.on_module(cubin_of("twin", asserting_first));
  session.probe.on_module(cubin_of("twin", !asserting_first));
  CHECK(session.launch("twin"));
}

TEST_CASE("kernels that wait for other work are never waited for") {
  CHECK_FALSE(Session(Sync::All).launch(GENERATE(
      "ncclDevKernel_AllReduce_Sum_f32_RING_LL", "_ZN4c10d17nvshmem_extension9allToAllVEPvS1_Plmi",
      "_ZN64_GLOBAL__N__4bfe95cf_25_CUDASymmetricMemoryOps_cu_746e93c6_1455526one_shot_all_reduce_kernelIfEE",
      "_ZN7cutlass13device_kernelINS_4gemm6kernel13GemmUniversalINS2_29PersistentAsyncInputSchedulerEEEEE")));
}

TEST_CASE("cuBLAS's nvjet products cannot assert, unless a cubin says so") {
  Session session;
  CHECK_FALSE(session.launch("nvjet_sm90_tst_128x256_64x4_2x1_v_bz_coopA_TNT"));
  session.probe.on_module(cubin_of("nvjet_debug", true));
  CHECK(session.launch("nvjet_debug"));
}

TEST_CASE("a kernel is looked into once, and again if its handle comes to mean another") {
  Session session;
  for (int i = 0; i < 3; ++i) session.launch("gather");
  CHECK(session.stack_walks == 1);
  CHECK_FALSE(session.probe.on_queued(session.probe.on_launch(handles, "add", kMain).moment));
  CHECK(session.probe.on_queued(session.probe.on_launch(handles, "gather", kMain).moment));
}

TEST_CASE("PyTorch's own kernels and graphs are left to the adapter, if there is one") {
  const Sync sync = GENERATE(Sync::Asserts, Sync::All);
  const bool has_adapter = GENERATE(false, true), waits = sync == Sync::All || !has_adapter;
  Session session(sync, has_adapter);
  CHECK(session.launch_in_pytorch("gather") == waits);
  CHECK(session.launch("") == waits);
  CHECK(session.launch("gather"));
}

TEST_CASE("an extension's assert is exact among launches that are not waited for") {
  Session session(Sync::Asserts, kWithAdapter);
  for (int i = GENERATE(1, 1000); i > 0; --i) {
    session.launch_in_pytorch("reduce");
    session.launch_in_pytorch("cast", kSide);
  }
  session.launch("gather");
  const Trap trap = session.probe.on_fault(kAssert, session.last).value();
  CHECK(names_of(trap) == Names{"gather"});
  CHECK(trap.at_launch);
}

TEST_CASE("an assert of PyTorch's that is noticed late has all that can assert as suspects") {
  Session session(Sync::Asserts, kWithAdapter);
  for (const char* kernel : {"gather", "add", "reduce"}) session.launch_in_pytorch(kernel);
  const Trap trap = session.probe.on_fault(kAssert).value();
  CHECK(names_of(trap) == Names{"gather", "reduce"});
  CHECK_FALSE(trap.exact);
}

TEST_CASE("a compiled model's kernels that can assert are waited for while they are few") {
  const auto waits_in_a_late_step = [](int asserting, bool has_adapter) {
    Session session(Sync::Asserts, has_adapter);
    int waits = 0;
    for (int step = 0; step < 10; ++step) {
      waits = 0;
      for (int i = 0; i < 4 * LaunchProbe::kLaunchesForAWait; ++i)
        waits += session.launch(i < asserting ? "triton_poi_fused_embedding_0" : "add");
    }
    return waits;
  };
  CHECK(waits_in_a_late_step(3, kWithAdapter) == 3);
  CHECK(waits_in_a_late_step(500, kWithAdapter) == 4);
  CHECK(waits_in_a_late_step(500, !kWithAdapter) == 500);
}

TEST_CASE("collectives of earlier steps do not blur an assert that is caught at its launch") {
  Session session;
  for (int i = GENERATE(1, 1000); i > 0; --i) session.launch("ncclDevKernel_AllReduce", kSide);
  session.launch("gather");
  SECTION("at its launch") { CHECK(session.probe.on_fault(kAssert, session.last)->at_launch); }
  SECTION("elsewhere") { CHECK_FALSE(session.probe.on_fault(kAssert)->exact); }
}

TEST_CASE("an assert is pinned on its launch, and reported once") {
  Session session;
  session.launch("gather");
  session.idle();
  session.launch("add");
  session.launch("gather");
  const Trap trap = session.probe.on_fault(kAssert, session.last).value();
  CHECK(names_of(trap) == Names{"gather"});
  CHECK(trap.exact);
  CHECK(trap.at_launch);
  CHECK_FALSE(session.probe.on_fault(kAssert));
}

TEST_CASE("an illegal address leaves every unfinished launch under suspicion") {
  Session session;
  session.launch("add", kSide);
  session.launch("add");
  session.idle();
  session.launch("gather");
  const Trap trap = session.probe.on_fault(kIllegalAddress, session.last).value();
  CHECK(names_of(trap) == Names{"add", "gather"});
  CHECK_FALSE(trap.exact);
}

TEST_CASE("a trap that is noticed late is exact if one launch was running") {
  Session session;
  session.launch("add", kSide);
  session.launch("add");
  session.idle(kWholeContext);
  session.launch("add");
  const Trap trap = session.probe.on_fault(kIllegalAddress).value();
  CHECK(trap.exact);
  CHECK_FALSE(trap.at_launch);
}

TEST_CASE("another thread's launch is a suspect before it has returned") {
  Session session;
  session.start("other_thread", kSide);
  session.launch("gather");
  CHECK_FALSE(session.probe.on_fault(kAssert, session.last)->exact);
}

TEST_CASE("a wait does not clear a launch that was queued after it began") {
  Session session;
  const auto slow = session.start("slow");
  const auto wait = session.probe.now();
  session.probe.on_queued(slow);
  session.probe.on_idle(kMain, wait);
  CHECK(names_of(*session.probe.on_fault(kIllegalAddress)) == Names{"slow"});
}

TEST_CASE("launches that were refused, or whose start was missed, blame nothing") {
  Session session;
  session.probe.on_refused(session.start("gather"));
  CHECK_FALSE(session.probe.on_queued(0));
  const Trap trap = session.probe.on_fault(kAssert).value();
  CHECK(trap.suspects.empty());
  CHECK_FALSE(trap.exact);
}

TEST_CASE("nothing waits while a graph is captured") {
  Session session(Sync::All);
  session.probe.on_capture_start(kSide);
  CHECK_FALSE(session.launch("captured", kSide));
  CHECK_FALSE(session.launch("add"));
  session.probe.on_capture_end(kMain);
  CHECK_FALSE(session.launch("add"));
  session.probe.on_capture_end(kSide);
  CHECK(session.launch("gather"));
  CHECK(names_of(*session.probe.on_fault(kAssert)) == Names{"gather"});
}

TEST_CASE("memory is bounded, and what was forgotten is not taken to be innocent") {
  const std::string forgotten = GENERATE("add", "ncclKernel");
  Session session;
  session.launch(forgotten);
  for (std::size_t i = 0; i < 3 * LaunchProbe::kRemembered; ++i) session.launch("add");
  session.launch("gather");
  SECTION("an assert") { CHECK(session.probe.on_fault(kAssert)->exact == (forgotten == "add")); }
  SECTION("any other fault") {
    CHECK(session.probe.on_fault(kIllegalAddress)->suspects.size() == LaunchProbe::kRemembered);
  }
}

TEST_CASE("an incident blames a launch only if the trap is exact") {
  const Launch first{"_ZN2at6gatherIfEEvPT_i", 3};
  const Launch second{"f", 5};
  const auto site_of = [](const Launch& launch) { return Site{.line = std::any_cast<int>(launch.origin)}; };

  const Incident exact = to_incident({kAssert, {first}, true}, {.line = 9}, site_of);
  CHECK(exact.cause.line == 3);
  CHECK(exact.cause.kernel == "at::gather<float>");
  CHECK(exact.evidence["error"] == "device-side assert (CUDA error 710)");

  const Incident vague = to_incident({kIllegalAddress, {first, second}}, {.line = 9}, site_of);
  CHECK(vague.cause.line == 9);
  CHECK(vague.cause.kernel.empty());
  CHECK(vague.evidence["suspects"][1] == Json{{"line", 5}, {"kernel", "f"}});
}
