#include "launch.h"

#include <ATen/core/GraphImplInterface.h>

#include <bitset>
#include <cstring>
#include <map>

#include "generator.h"
#include "process.h"
#include "streams.h"

namespace sim {
namespace {

/// Captured work must not take effect, but only running it gives the shapes of its results. So it runs, and
/// is undone when the capture ends.
struct Capture {
  std::bitset<kStreams> streams;
  bool is_invalid = false;
  std::vector<Compute> steps;
  Work total;
  std::map<std::shared_ptr<Memory>, std::vector<char>> old_contents;  ///< Empty for a result.
  std::uint64_t old_random_offset = default_philox().offset;

  void add(Work work, const Compute& compute, const Compute& replay) {
    for (const Access& read : work.reads) save(read.memory);  // Batch norm writes what it says it reads.
    for (const Access& write : work.writes) save(write.memory);
    compute(work);
    for (const Access& write : work.writes) old_contents.try_emplace(write.memory);
    steps.push_back(replay);
    total.bytes_read += work.bytes_read;
    total.reads.insert(total.reads.end(), work.reads.begin(), work.reads.end());
    total.writes.insert(total.writes.end(), work.writes.begin(), work.writes.end());
  }

  void save(const std::shared_ptr<Memory>& memory) {
    const auto* bytes = static_cast<const char*>(memory->host.data());
    old_contents.try_emplace(memory, bytes, bytes + memory->host.nbytes());
  }

  void undo() {
    for (const auto& [memory, bytes] : std::exchange(old_contents, {})) {
      std::memset(memory->host.mutable_data(), kGarbage, memory->host.nbytes());
      std::ranges::copy(bytes, static_cast<char*>(memory->host.mutable_data()));
    }
    default_philox().offset = old_random_offset;
  }
};

std::unique_ptr<Capture> open_capture;

class Graph final : public at::GraphImplInterface {
 public:
  explicit Graph(const at::GraphImplArgs&) {}

  void capture_begin(c10::MempoolId_t, at::GraphCaptureMode) override {
    TORCH_CHECK(current_stream != 0, "graphs must be captured on a non-default stream");
    refuse_during_capture();
    admit();
    open_capture = std::make_unique<Capture>();
    join_capture(current_stream);
  }

  void capture_end() override {
    TORCH_CHECK(is_capturing(current_stream), "the current stream is not capturing");
    std::unique_ptr<Capture> capture = std::move(open_capture);
    capture->undo();
    TORCH_CHECK(!capture->is_invalid, "sim error: operation failed due to a previous error during capture");
    captured_ = std::move(capture);
  }

  void replay() override {
    TORCH_CHECK(captured_, "replay() needs a successful capture");
    launch(captured_->total, [steps = captured_->steps](Work& work) {
      for (const Compute& step : steps) {
        if (!work.asserts) step(work);
      }
    });
  }

  void reset() override { captured_.reset(); }
  void instantiate() override {}
  c10::MempoolId_t pool() const override { return {0, 1}; }
  void enable_debug_mode() override {}
  void debug_dump(const std::string&) override {}

 private:
  std::unique_ptr<Capture> captured_;
};

// The registry is keyed by the name that the backend has been given.
const at::RegistererGraphImplRegistry graph_registration(
    "SIM", at::GraphImplRegistry(), at::RegistererGraphImplRegistry::DefaultCreator<Graph>);

}  // namespace

void launch(Work work, const Compute& compute, const Compute& replay) {
  admit();
  if (is_capturing(current_stream)) return open_capture->add(std::move(work), compute, replay);
  compute(work);
  enqueue(std::move(work));
}

void wait_for_stream() {
  refuse_during_capture();
  wait_for(end_of(current_stream));
}

bool is_capturing(c10::StreamId stream) { return open_capture && open_capture->streams[stream]; }

void join_capture(c10::StreamId stream) {
  if (open_capture) open_capture->streams.set(stream);
}

void refuse_during_capture() {
  if (!open_capture) return;
  open_capture->is_invalid = true;
  TORCH_CHECK(false, "sim error: operation not permitted when stream is capturing");
}

}  // namespace sim
