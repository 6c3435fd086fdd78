#pragma once

#include <memory>
#include <optional>

#include "engine/tensor/config_site.h"
#include "kernels/backend.h"

namespace culprit::engine {

/// One allocation on the device, with a note of who wrote it last.
class Buffer {
 public:
  Buffer(kernels::DType dtype, std::int64_t count);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  void* data() const { return data_; }
  kernels::DType dtype() const { return dtype_; }
  std::int64_t count() const { return count_; }
  std::size_t bytes() const { return count_ * kernels::size_of(dtype_); }
  /// False for the floats of a shapes-only run.
  bool has_memory() const { return backend_ != nullptr; }

  ConfigSite written_at;
  bool known = true;  ///< False if it has no memory, or was computed from a buffer that has none.
  /// It stands for zeros, which physical_array() writes when they are first wanted.
  bool owes_zeros = false;
  /// The least and the greatest value, for integers that are as the host uploaded them.
  std::optional<std::pair<std::int64_t, std::int64_t>> bounds;

 private:
  kernels::Backend* backend_ = nullptr;
  void* data_;
  kernels::DType dtype_;
  std::int64_t count_;
};

enum class Writer : std::uint8_t { Op, Optimizer, FusedOptimizer, BufferBroadcast };

/// An in-place write.
struct Write {
  ConfigSite site;
  Writer writer = Writer::Op;
};

/// Lets saved tensors learn of the first write after them. Everything saved since the last write shares
/// one slot, so a write costs the same however many saves are pending.
class NextWrite {
 public:
  using Slot = std::shared_ptr<const std::optional<Write>>;

  Slot watch() {
    if (!slot_) slot_ = std::make_shared<std::optional<Write>>();
    return slot_;
  }
  void stamp(const Write& write) {
    if (slot_) *std::exchange(slot_, nullptr) = write;
  }

 private:
  std::shared_ptr<std::optional<Write>> slot_;
};

/// Shared by views and `detach()`; `.data` gets a fresh one.
struct Version {
  std::int64_t number = 0;
  NextWrite next_write;
};

/// The values that a tensor and its views share.
struct Storage {
  /// Samples, channels and the product of the spatial axes.
  struct Planes {
    std::int64_t samples, channels, pixels;
  };

  std::shared_ptr<Buffer> buffer;
  /// Set while the buffer is channels-last. Tensors' strides go on describing the channels-first order.
  std::optional<Planes> channels_last;
  NextWrite next_write;             ///< Also sees the writes that bump no version.
  std::int64_t observer_note = -1;  ///< For an observer to keep what it likes in.
};

}  // namespace culprit::engine
