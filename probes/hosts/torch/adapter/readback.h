// Brings values from a device to the host without a wait. They land in pinned memory, which stays readable
// after an assert has ruined the device's context.
#pragma once

#include <deque>
#include <functional>

#include "values.h"

namespace culprit::probes::adapter {

class Readback {
 public:
  static constexpr std::int64_t kMostBytes = 1 << 19;  ///< Of one fetch.
  using Receiver = std::function<void(const at::Tensor& on_host)>;

  /// Queues a copy on the current stream. The receiver's tensor is contiguous, and lasts for its call only.
  void fetch(const at::Tensor& values, Receiver receiver);
  enum class Norm : std::uint8_t { Largest, Euclidean };
  struct Measured {
    at::Tensor tensor;
    c10::Stream stream;  ///< That wrote it.
  };
  /// Gives each real tensor's norm to `note`, with its place in the list: at once on the host, and else when
  /// that lands. It is not finite if a value is not. Tensors share their launches, however many they are.
  void measure(const std::vector<Measured>& tensors, Norm norm,
               std::function<void(std::size_t, double)> note);
  /// Whether a fetch of that many bytes leaves room for many small ones, before the slab is full and has to
  /// be waited for.
  bool has_room_for(std::int64_t bytes) const;
  /// Hands over what has landed. It makes no call to a device.
  void poll() {
    if (!queue_.empty()) deliver(/*has_waited=*/false);
  }
  /// Hands over everything, after a wait if some has not landed.
  void wait();
  /// For a device that will run nothing more: hands over what has landed, and forgets the rest.
  void drain();

 private:
  struct Copy {
    at::Tensor on_host;
    c10::Stream stream;
    Receiver receiver;

    bool has_landed() const;
  };

  void deliver(bool has_waited);

  c10::Storage slab_;  ///< Made once, since pinned memory cannot be freed after an assert.
  std::int64_t used_ = 0;
  std::deque<Copy> queue_;
};

}  // namespace culprit::probes::adapter
