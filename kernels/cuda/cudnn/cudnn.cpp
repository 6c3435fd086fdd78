#include "kernels/cuda/cudnn/cudnn.h"

namespace culprit::kernels::cuda {

Cudnn::Cudnn(const Queue& queue) : queue_(queue) {
  check(cudnnSetStream(handle_, queue.stream));
  // Dropout between layers is the engine's own, so that it is the same on every device.
  check(cudnnSetDropoutDescriptor(no_dropout_, handle_, 0, nullptr, 0, 0));
}

}  // namespace culprit::kernels::cuda
