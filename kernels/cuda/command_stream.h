// All work reaches the device through here. A small model's kernels take less time to run than to launch,
// and a call into cuDNN costs as much as twenty launches. So a stretch of commands that keeps recurring is
// held back, and goes out as one CUDA graph.
#pragma once

#include <driver_types.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/array.h"
#include "kernels/cuda/batch.h"
#include "kernels/cuda/grid.h"

namespace culprit::kernels::cuda {

enum class Call : std::uint8_t {
  Kernel,
  Sort,
  Product,
  Conv,
  ConvBackwardData,
  ConvBackwardWeights,
  Pooling,
  BatchNorm,
  BatchNormBackward,
  Rnn,
  RnnBackwardData,
  RnnBackwardWeights
};

/// Everything that a command's effect depends on, as bytes.
class Identity {
 public:
  template <class... Parts>
  explicit Identity(Call call, const Parts&... parts) {
    add(call);
    (add(parts), ...);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  template <class Scalar>
  requires std::is_scalar_v<Scalar>
  void add(Scalar value) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): an address is itself a part.
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void add(const Dims& dims) {
    add(dims.size());
    for (const std::int64_t value : dims) add(value);
  }
  void add(const Array& array) { add(array.data), add(array.dtype), add(array.shape), add(array.strides); }

  std::string bytes_;
};

class CommandStream {
 public:
  /// Unless it `holds_back`, each command goes out at once.
  CommandStream(cudaStream_t stream, bool holds_back);
  CommandStream(const CommandStream&) = delete;
  CommandStream& operator=(const CommandStream&) = delete;
  ~CommandStream();

  /// Only a call's `work`, or code that has just flushed, may queue anything on it.
  cudaStream_t stream() const { return stream_; }

  /// A kernel of one parameter. The argument may differ from one replay to the next.
  template <class Argument>
  void launch(const void* kernel, Grid grid, const Argument& argument) {
    static_assert(std::is_trivially_copyable_v<Argument>);
    close_batch();
    launch_bytes(kernel, grid, {reinterpret_cast<const char*>(&argument), sizeof argument});
  }

  /// For a kernel that takes a Batch.
  template <class Body>
  void launch_in_batch(const void* kernel, const Loop<Body>& loop, const portable::Footprint& footprint) {
    static_assert(std::is_trivially_copyable_v<Body> && alignof(Loop<Body>) <= alignof(Batch));
    if (loop.count > 0) add_to_batch(kernel, &loop, sizeof loop, Grid::of_items(loop.count), footprint);
  }

  /// A call into a library, which returns false if it declines. `work` may run later, or be replaced by a
  /// replay of an earlier one of that identity. So it owns what it uses, and allocates nothing.
  bool call(const Identity& identity, std::function<bool()> work);

  /// Sends the device what has been held back.
  void flush();
  void wait();
  std::uint64_t waits() const { return waits_; }

 private:
  struct Command;
  struct Graph;

  void launch_bytes(const void* kernel, Grid grid, std::string_view argument);
  void add_to_batch(const void* kernel, const void* loop, std::size_t bytes, Grid grid,
                    const portable::Footprint& footprint);
  void close_batch();
  void end_stretch();
  Command& next_command(const Identity& identity);
  bool submit(Command& command);
  void run_held();
  std::unique_ptr<Graph> capture(const std::vector<Command*>& commands) const;

  cudaStream_t stream_;
  bool holds_back_;
  /// For each stretch since the last wait, a tree of the commands that it has had.
  std::vector<std::unique_ptr<Command>> roots_;
  std::size_t stretch_ = 0, length_ = 0;
  Command* last_ = nullptr;
  std::vector<Command*> held_;          ///< All of this stretch, or none.
  const void* batch_kernel_ = nullptr;  ///< Null unless a batch is open.
  Batch batch_;
  std::vector<portable::Footprint> footprints_;
  std::size_t remembered_ = 0;
  std::uint64_t waits_ = 0;
};

}  // namespace culprit::kernels::cuda
