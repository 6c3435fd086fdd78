#include "probes/hosts/cuda/subscription.h"

#include "tests/cuda/fakes/cupti.h"
#include "tests/cuda/fakes/driver.h"
#include "tests/support/catch.h"

using namespace culprit::probes::cupti;
using namespace culprit::testing;

namespace {

struct Session : Listener {
  explicit Session(Sync sync = Sync::Asserts) : subscription(subscribe(*this, sync)) { driver::start(); }

  std::any on_launch(std::uint32_t correlation) override {
    if (broken) throw std::runtime_error("a fault of ours");
    launches.push_back(correlation);
    return launches.size();
  }
  void on_trap(Trap trap) override { traps.push_back(std::move(trap)); }
  void on_lost(const std::string& reason) override { lost += reason; }
  void on_kernel_run(const KernelRun& run) override { runs.push_back(run); }

  bool broken = false;
  std::vector<std::uint32_t> launches;
  std::vector<Trap> traps;
  std::vector<KernelRun> runs;
  std::string lost;
  std::unique_ptr<Subscription> subscription;
};

}  // namespace

TEST_CASE("a wait goes to the stream of the launch that can assert") {
  Session session;
  auto* const stream = reinterpret_cast<CUstream>(&session);
  driver::launch("harmless");
  driver::launch("asserting");
  driver::launch("asserting", CUDA_SUCCESS, stream);
  driver::launch_per_thread("asserting_in_callee");
  CHECK(driver::waits() == std::vector<CUstream>{CU_STREAM_LEGACY, stream, CU_STREAM_PER_THREAD});
  CHECK(session.traps.empty());
}

TEST_CASE("an assert is heard of before its launch returns") {
  Session session;
  driver::launch("harmless");
  driver::launch("asserting", CUDA_ERROR_ASSERT);
  REQUIRE(session.traps.size() == 1);
  CHECK(session.traps[0].at_launch);
  CHECK(std::any_cast<std::size_t>(session.traps[0].suspects.at(0).origin) == 2);

  CHECK(driver::wait_for_context() == CUDA_ERROR_ASSERT);
  CHECK(session.traps.size() == 1);
}

TEST_CASE("the program's own waits narrow the suspects") {
  Session session;
  driver::launch("harmless");
  GENERATE(true, false) ? driver::wait_for_context() : cuStreamSynchronize(nullptr);
  driver::launch("wild_write", CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK(session.traps.empty());
  driver::wait_for_context();
  CHECK(session.traps.at(0).exact);
  CHECK(session.traps.at(0).suspects.at(0).kernel == "wild_write");
}

TEST_CASE("calls that stay on the host do not reach the probe") {
  Session session;
  CUresult result = CUDA_ERROR_ASSERT;
  const CUpti_CallbackData exit{.callbackSite = CUPTI_API_EXIT, .functionReturnValue = &result};
  emit_callback(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent, &exit);
  CHECK(session.traps.empty());
  emit_callback(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuEventQuery, &exit);
  CHECK(session.traps.size() == 1);
}

TEST_CASE("every error that ruins the context is a trap") {
  const CUresult error =
      GENERATE(CUDA_ERROR_CONTAINED, CUDA_ERROR_TENSOR_MEMORY_LEAK, CUDA_ERROR_LAUNCH_FAILED);
  Session session;
  driver::launch("harmless", error);
  driver::wait_for_context();
  CHECK(session.traps.at(0).error == error);
}

TEST_CASE("a second subscriber is told who has CUPTI") {
  Session session;
  CHECK_THROWS_WITH(subscribe(session, Sync::Asserts), "CUPTI is in use by a profiler");
}

TEST_CASE("the probe steps aside when it or CUPTI fails") {
  Session session;
  SECTION("CUPTI") {
    CUpti_StateData state{};
    state.notification.message = "out of memory";
    emit_callback(CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, &state);
    CHECK(session.lost == "CUPTI shut itself down: out of memory");
  }
  SECTION("the probe") {
    session.broken = true;
    driver::launch("harmless");
    CHECK(session.lost == "a fault of ours");
  }
  driver::launch("asserting");
  CHECK(driver::waits().empty());
}

TEST_CASE("kernel runs carry the correlation of their launches") {
  Session session;
  session.subscription->record_kernel_runs();
  driver::launch("harmless");
  driver::launch("asserting");
  session.subscription->flush();
  REQUIRE(session.runs.size() == 2);
  CHECK(session.runs[0].kernel == "asserting");
  CHECK(session.runs[0].correlation == session.launches[1]);
  CHECK(session.runs[1].correlation == session.launches[0]);
  CHECK(session.runs[1].start < session.runs[1].end);
}
