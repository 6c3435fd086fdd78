#include "engine/tensor/storage.h"

#include "base/input_error.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/observer.h"
#include "engine/tensor/usage.h"
#include "kernels/bytes.h"

namespace culprit::engine {

namespace {

void* allocate_memory(const Buffer& buffer) {
  const Context& run = context();
  try {
    return run.backend->allocate(buffer.bytes());
  } catch (const std::bad_alloc&) {
    run.notify(&Observer::on_out_of_memory, buffer.bytes());
    const std::string op = run.site.op == Symbol() ? "this line" : run.site.op.text();
    throw InputError(
        fmt::format("out of {} memory: {} needs {} for {} {} values, and tensors already take {}",
                    run.backend->info().device, op, kernels::format_bytes(buffer.bytes()), buffer.count(),
                    buffer.dtype(), kernels::format_bytes(memory_usage.now)),
        "use a smaller batch or a smaller layer",
        run.site.where ? std::optional(*run.site.where) : std::nullopt);
  }
}

}  // namespace

Buffer::Buffer(kernels::DType dtype, std::int64_t count)
    : written_at(context().site), dtype_(dtype), count_(count) {
  if (context().shapes_only && kernels::is_floating(dtype)) {
    static std::byte nowhere;  // Not null, which would mean an absent array.
    data_ = &nowhere;
    known = false;
  } else {
    data_ = allocate_memory(*this);
    backend_ = context().backend;
  }
  memory_usage.peak = std::max(memory_usage.peak, memory_usage.now += bytes());
}

Buffer::~Buffer() {
  memory_usage.now -= bytes();
  if (backend_ != nullptr) backend_->release(data_, bytes());
}

}  // namespace culprit::engine
