#include "kernels/cpu/thread_scratch.h"

#include <bit>
#include <utility>

#include "kernels/cpu/parallel.h"

namespace culprit::kernels::cpu {

void ThreadScratch::reserve(Index bytes) {
  if (memory_ != nullptr && bytes <= pitch_ && thread_count() <= threads_) return;
  release();
  threads_ = thread_count();
  // Growing moves the rows, so it should be rare. Pages that nobody touches cost nothing.
  pitch_ = static_cast<Index>(std::bit_ceil(static_cast<std::size_t>(bytes)));
  memory_ = pool_.emplace().allocate(threads_ * pitch_);
}

void ThreadScratch::release() noexcept {
  if (memory_ != nullptr) pool_->release(std::exchange(memory_, nullptr), threads_ * pitch_);
}

}  // namespace culprit::kernels::cpu
