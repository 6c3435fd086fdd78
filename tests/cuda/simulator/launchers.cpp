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

  template <class Run>
  void launch(Grid grid, const Run& run, const char* name = "harmless") const {
    struct Argument {
      const char* name;
      Run run;
    };
    const KernelFunction kernel = [](const void* argument) {
      const Argument& named = *static_cast<const Argument*>(argument);
      return Launch{named.name, named.run};
    };
    queue.commands.launch(reinterpret_cast<const void*>(kernel), grid, Argument{name, run});
  }

  /// Since a GPU promises no order.
  template <class Body>
  static void run_backwards(const Loop<Body>& loop) {
    for (Index i = loop.count - 1; i >= 0; --i) loop.body(i);
  }

  template <class Body>
  void for_each(Index count, Index /*cost*/, const Body& body) {
    launch(Grid::of_items(count), [loop = Loop<Body>{count, body}] { run_backwards(loop); });
  }

  template <class Body>
  void for_each_row(Index rows, Index width, const Body& body) {
    launch(Grid::of_rows(rows, width), [rows, body] {
      Team::run([&](Team& team) {
        for (Index row = rows - 1; row >= 0; --row) body(row, team);
      });
    });
  }

  template <class Body>
  void for_each_in_batch(Index count, const Body& body, const portable::Footprint& footprint) {
    const KernelFunction kernel = [](const void* argument) {
      return Launch{"harmless", [batch = *static_cast<const Batch*>(argument)] {
                      for (int index = batch.count - 1; index >= 0; --index)
                        run_backwards(batch.loop<Body>(index));
                    }};
    };
    queue.commands.launch_in_batch(reinterpret_cast<const void*>(kernel), Loop<Body>{count, body}, footprint);
  }

  template <class Term, class Finish>
  void sum_columns(Index rows, Index width, const Term& term, const Finish& finish) {
    launch(ColumnGrid(rows, width).grid(), [=] {
      for (Index column = width - 1; column >= 0; --column) {
        // In double, since the device's tree of sums is far more exact than one line of them.
        double totals[portable::kPacket] = {};
        for (Index line = 0; line < rows; ++line) {
          const portable::Floats terms = term(portable::Cell{line * width + column, line, column});
          for (int lane = 0; lane < portable::kPacket; ++lane) totals[lane] += terms.lanes[lane];
        }
        for (int lane = 0; lane < portable::kPacket; ++lane)
          finish(column * portable::kPacket + lane, totals[lane]);
      }
    });
  }

  void check_range(Index count, const portable::OutOfRange& out_of_range) {
    const auto find_first = [count, out_of_range, flags = queue.flags] {
      for (Index i = 0; i < count; ++i) {
        if (out_of_range(i)) flags->first_offender = std::min<unsigned long long>(flags->first_offender, i);
      }
    };
    launch(Grid::of_items(count), find_first, kRangeCheckKernel.data());
  }

  void sort(SortEntry* entries, Index count) {
    queue.commands.call(Identity(Call::Sort, entries, count), [=] {
      if (testing::driver::dry_run == nullptr)
        enqueue({"harmless", [=] { std::sort(entries, entries + count); }});
      return true;
    });
  }

  const Queue& queue;
};

}  // namespace

void launch_own(const Queue& queue, const Kernel& kernel) {
  SimulatedDevice device{queue};
  std::visit([&](const auto& alternative) { run_own(device, alternative); }, kernel);
}

}  // namespace culprit::kernels::cuda
