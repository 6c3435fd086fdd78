#pragma once

#include <cstddef>
#include <memory>

#include "kernels/dims.h"
#include "kernels/dtype.h"

namespace culprit::engine {

/// Read-only row-major values in host memory, in the machine's byte order. They may be unaligned.
struct HostArray {
  kernels::DType dtype = kernels::DType::Float32;
  kernels::Dims shape;
  const std::byte* data = nullptr;
  std::shared_ptr<const void> owner;  ///< Keeps `data` alive: a mapped file or a vector.

  std::size_t bytes() const { return shape.product() * kernels::size_of(dtype); }
};

}  // namespace culprit::engine
