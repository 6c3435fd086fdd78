#include "kernels/cuda/own_kernels.h"
#include "kernels/cuda/queue.h"
#include "kernels/device_fault.h"
#include "tests/cuda/fakes/driver.h"
#include "tests/cuda/simulator/gpu.h"
#include "tests/cuda/simulator/team.h"

namespace culprit::kernels::cuda {
namespace {

using namespace testing::simulator;

struct SimulatedDevice {
  static constexpr bool kManyThreads = true;

  Backend& backend() { return queue.backend; }
  int* non_finite_flag() { return &queue.flags->non_finite; }

  static void launch(const char* name, const std::function<void()>& work) {
    testing::driver::launch(name);
    check_launch(cudaGetLastError());
    const OnDevice access;
    work();
  }

  static void launch(const Grid& grid, const std::function<void()>& work) {
    if (testing::driver::dry_run == nullptr) return launch("harmless", work);
    testing::driver::dry_run->push_back(grid.blocks);
  }

  /// Backwards, since a GPU promises no order.
  template <class Body>
  void for_each(Index count, Index /*cost*/, const Body& body) {
    static_assert(std::is_trivially_copyable_v<Body>);
    launch(Grid::of_items(count), [&] {
      while (count > 0) body(--count);
    });
  }

  template <class Body>
  void for_each_row(Index rows, Index width, const Body& body) {
    static_assert(std::is_trivially_copyable_v<Body>);
    const std::function<void(Team&)> work = [&](Team& team) {
      for (Index row = rows - 1; row >= 0; --row) body(row, team);
    };
    launch(Grid::of_rows(rows, width), [&] { Team::run(work); });
  }

  void check_range(Index count, const portable::OutOfRange& out_of_range) {
    launch(kRangeCheckKernel.data(), [&] {
      for (Index i = 0; i < count; ++i) {
        if (!out_of_range(i)) continue;
        queue.flags->first_offender = std::min<unsigned long long>(queue.flags->first_offender, i);
      }
    });
  }

  void sort(SortEntry* entries, Index count) {
    if (testing::driver::dry_run == nullptr) launch("harmless", [&] { std::sort(entries, entries + count); });
  }

  const Queue& queue;
};

}  // namespace

void launch_own(const Queue& queue, const Kernel& kernel) {
  SimulatedDevice device{queue};
  std::visit([&](const auto& alternative) { run_own(device, alternative); }, kernel);
}

}  // namespace culprit::kernels::cuda
