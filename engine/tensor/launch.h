// Every kernel starts here, with its arrays named through read() and write():
//
//     launch(kernels::Copy{.out = write(out), .in = read(x)});
//
// That is how the engine knows who wrote a buffer last, what a shapes-only run can compute, and what a
// replay must keep. So make every operand first: no op may run between a read() and its launch().
#pragma once

#include "engine/tensor/tensor.h"

namespace culprit::engine {

/// The tensor as kernels see it, with its physical strides. An undefined tensor gives an absent array.
kernels::Array read(const Tensor& tensor);
/// The same with `axes` running backwards, which only a Copy can read.
kernels::Array read_flipped(const Tensor& tensor, const Dims& axes);
/// For a result. It bumps no version; a write that users can see also goes through autograd/in_place.h.
kernels::Array write(const Tensor& tensor);
/// For an array that the kernel both reads and writes.
kernels::Array update(const Tensor& tensor);

void launch(const kernels::Kernel& kernel);

/// The array without noting an access, for looking at strides or for a probe's own kernels.
kernels::Array physical_array(const Tensor& tensor);

struct Access {
  std::shared_ptr<Buffer> buffer;
  kernels::Array array;
  bool reads = false;
  bool writes = false;
};

class LaunchObserver {
 public:
  virtual ~LaunchObserver() = default;
  virtual void before_launch(const kernels::Kernel& kernel, std::span<const Access> accesses) = 0;
};

/// Forgets accesses whose launch an exception cut short.
void abandon_launch();

}  // namespace culprit::engine
