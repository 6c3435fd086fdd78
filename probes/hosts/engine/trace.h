// Every kernel launch of some ticks, with the values before and after it. Following a value back through
// launches needs no knowledge of ops: views, layers, gradients and optimizers all come down to these.
#pragma once

#include <deque>
#include <unordered_map>

#include "engine/run/run.h"
#include "engine/tensor/launch.h"
#include "engine/tensor/observer.h"

namespace culprit::probes {

struct Launch;

/// What one buffer held between two writes.
class Content {
 public:
  explicit Content(std::shared_ptr<engine::Buffer> buffer)
      : buffer(std::move(buffer)), written_at(this->buffer->written_at) {}

  /// Fetched on first use, which the trace sees to before the buffer is next written.
  const std::vector<std::byte>& bytes() const;
  double at(std::int64_t offset) const {
    return kernels::load_element(bytes().data(), buffer->dtype(), offset);
  }

  std::shared_ptr<engine::Buffer> buffer;
  engine::ConfigSite written_at;
  const Launch* producer = nullptr;   ///< Null if it is older than the trace, or came from the host.
  engine::Symbol name;                ///< If it lasted from an earlier tick under a name.
  std::optional<std::size_t> column;  ///< If it is a batch.
  engine::Dims batch_shape;
  bool from_batch = false;

 private:
  mutable std::optional<std::vector<std::byte>> bytes_;
};

struct Element {
  const Content* content = nullptr;
  std::int64_t offset = 0;

  double value() const { return content->at(offset); }
};

/// One array of a launch.
struct Operand {
  kernels::Array array;
  bool reads = false;
  const Content* before = nullptr;
  const Content* after = nullptr;  ///< Null unless it is written.

  std::int64_t offset_at(const engine::Dims& position) const;
  /// The element at a position in a shape that this broadcasts to, before the launch.
  Element broadcast_at(const engine::Dims& position) const;
  /// Where in the array an offset of its buffer is, if the array covers it.
  std::optional<engine::Dims> position_of(std::int64_t offset) const;
  /// In row-major order, leaving out the repeats of a broadcast.
  void for_each_offset(const std::function<void(std::int64_t)>& visit) const;
};

struct Launch {
  kernels::Kernel kernel;
  engine::ConfigSite site;
  std::vector<Operand> operands;
  Element host_read;  ///< The latest non-finite value that became a Python number, if any.

  /// The operand for one of the kernel's arrays; null for an absent one.
  const Operand* operand_for(const kernels::Array& array) const;
};

/// The launch that wrote an element, and where in which of its arrays.
struct KernelWrite {
  const Launch* launch = nullptr;
  const Operand* output = nullptr;
  engine::Dims position;
};

/// Moves `element` back past writes that missed it. The launch is null if the trace holds no writer.
KernelWrite find_writer(Element& element);

class Trace : public engine::LaunchObserver, public engine::Observer {
 public:
  /// Call these around each tick that is traced.
  void resume(engine::Run& run);
  void pause(engine::Run& run);

  void before_launch(const kernels::Kernel& kernel, std::span<const engine::Access> accesses) override;
  void on_batch(std::size_t column, const engine::Tensor& values) override;
  void on_op(const engine::Op& op, std::span<const engine::Value> arguments,
             const engine::Value& result) override;

  /// The tensor as it is now.
  Operand operand_of(const engine::Tensor& tensor);
  const std::deque<Launch>& launches() const { return launches_; }
  const Element& host_read() const { return host_read_; }
  std::size_t bytes_held() const { return bytes_held_; }
  /// Fetches every content, so that the run may go on or experiments may overwrite the buffers.
  void freeze() const;
  /// The same for one buffer.
  void freeze(const engine::Buffer& buffer) const { current_.at(&buffer)->bytes(); }

 private:
  Content& current(const std::shared_ptr<engine::Buffer>& buffer);
  Content& begin_content(const std::shared_ptr<engine::Buffer>& buffer);

  std::deque<Content> contents_;
  std::deque<Launch> launches_;
  std::unordered_map<const engine::Buffer*, Content*> current_;
  std::int64_t last_tick_ = -1;
  std::size_t bytes_held_ = 0;
  Element host_read_;
};

/// Every float tensor that lasts from one tick to the next under a name: parameters, buffers, modules'
/// attributes and variables.
void for_each_lasting(engine::Run& run,
                      const std::function<void(engine::Symbol, const engine::Tensor&)>& visit);

}  // namespace culprit::probes
