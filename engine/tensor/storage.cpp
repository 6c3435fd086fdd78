#include "engine/tensor/storage.h"

#include "engine/config/input_error.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"

namespace culprit::engine {

Buffer::Buffer(kernels::DType dtype, std::int64_t count) : dtype_(dtype), count_(count) {
  const Context& run = context();
  written_at = run.site;
  if (run.shapes_only && kernels::is_floating(dtype)) {
    static std::byte nowhere;  // Not null, which would mean an absent array.
    data_ = &nowhere;
    known = false;
    return;
  }
  try {
    data_ = run.backend->allocate(bytes());
  } catch (const std::bad_alloc&) {
    const std::string op = run.site.op == Symbol() ? "this line" : run.site.op.text();
    throw InputError(fmt::format("out of {} memory: {} needs {:.1f} MiB for {} {} values",
                                 run.backend->info().device, op, bytes() / 1048576.0, count, dtype),
                     "use a smaller batch or a smaller layer",
                     run.site.where ? std::optional(*run.site.where) : std::nullopt);
  }
  backend_ = run.backend;
}

Buffer::~Buffer() {
  if (backend_ != nullptr) backend_->release(data_, bytes());
}

}  // namespace culprit::engine
