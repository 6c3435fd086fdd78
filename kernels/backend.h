#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/kernel.h"

namespace culprit::kernels {

/// The first element, by row-major index, that a CheckRange found outside its range.
struct RangeViolation {
  std::int64_t index = 0;
  double value = 0;
  std::string kernel;  ///< On a GPU, with the block and thread that met it.
  std::optional<std::int64_t> block, thread;
};

struct BackendInfo {
  std::string device;  ///< "cpu" or "cuda"
  std::string name;
  std::vector<std::pair<std::string, std::string>> libraries;  ///< Name and version.
};

/// Work that is a library's to do, and that a slower portable kernel did instead.
struct Fallback {
  std::string work;   ///< "convolution"
  std::string input;  ///< The first for which it happened: "float32 [8, 3, 32, 32]".
  std::string reason;
};

/// A device: its memory and its kernels. Work runs in the order given and repeats bit for bit.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual BackendInfo info() const = 0;
  /// Whether the host may read and write this device's memory directly, after a wait().
  virtual bool is_host() const = 0;

  /// Pooled and uninitialised; never null. Throws std::bad_alloc when the device is full.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void release(void* memory, std::size_t bytes) noexcept = 0;

  /// `from` may be reused as soon as this returns.
  virtual void upload(void* to, const void* from, std::size_t bytes) = 0;
  /// Uploads the bytes that `write` puts at the address that it is given, which saves a copy.
  virtual void upload_from(void* to, std::size_t /*bytes*/, const std::function<void(std::byte*)>& write) {
    write(static_cast<std::byte*>(to));
  }
  /// Waits for the device.
  virtual void download(void* to, const void* from, std::size_t bytes) = 0;

  /// May return before the kernel has run.
  virtual void launch(const Kernel& kernel) = 0;
  virtual void wait() {}

  /// The size of the `reserve` that an Rnn needs. It reads only the layer's cell, shapes and dtype.
  virtual std::size_t reserve_bytes(const RnnLayer& layer) = 0;

  /// What the last CheckRange found. Waits for the device.
  virtual std::optional<RangeViolation> take_range_violation() = 0;
  /// Whether a kernel has met a non-finite value since the last call. Waits for the device.
  virtual bool take_non_finite_flag() = 0;
  /// Those since the last call, once for each kind of work and reason.
  virtual std::vector<Fallback> take_fallbacks() { return {}; }
};

/// `threads` = 0 uses every core that the process may run on.
std::unique_ptr<Backend> make_cpu_backend(int threads = 0);

}  // namespace culprit::kernels
