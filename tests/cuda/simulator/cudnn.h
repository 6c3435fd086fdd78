// The descriptors are the real library's, which checks them as they are set. What needs a handle is ours.
#pragma once

#include <cudnn.h>

#include "tests/cuda/simulator/gpu.h"

namespace culprit::testing::simulator {

inline constexpr std::size_t kWorkspace = 100;

void succeed(cudnnStatus_t result);
kernels::DType dtype_of(cudnnDataType_t type);
kernels::Array array_of(cudnnTensorDescriptor_t descriptor, const void* data);
void require_shape(cudnnTensorDescriptor_t descriptor, const int* shape);

}  // namespace culprit::testing::simulator
