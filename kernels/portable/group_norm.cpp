#include "kernels/portable/group_norm.h"

#include "kernels/portable/staging.h"

namespace culprit::kernels::portable {
namespace {

/// Other shapes for the row-major arrays of one launch.
struct Grouping {
  const Array &in, &mean;

  Index rows() const { return mean.numel(); }
  Array by_group(const Array& image) const {
    return contiguous_array(image.data, image.dtype, {rows(), in.numel() / std::max<Index>(rows(), 1)});
  }
  Array flat(const Array& statistic) const {
    return contiguous_array(statistic.data, statistic.dtype, {rows()});
  }
  Array column(const Array& statistic) const { return transposed(broadcast(flat(statistic), {1, rows()})); }

  /// A vector [channels], set to broadcast over an image.
  Array by_channel(const Array& vector) const {
    Array result{vector.data, vector.dtype, Dims::filled(in.rank(), 1), Dims::filled(in.rank(), 0)};
    result.shape[1] = vector.shape[0];
    result.strides[1] = vector.strides[0];
    return result;
  }
  Operand by_channel_or(const Array& vector, double otherwise) const {
    return vector ? Operand(by_channel(vector)) : otherwise;
  }
};

}  // namespace

void compose(Backend& backend, const GroupNorm& kernel) {
  const Grouping grouping{kernel.in, kernel.mean};
  Staging staging(backend);
  const Array out = staging.output(kernel.out, kernel.mean.dtype);
  backend.launch(LayerNorm{.out = grouping.by_group(out),
                           .mean = grouping.flat(kernel.mean),
                           .inverse_std = grouping.flat(kernel.inverse_std),
                           .in = grouping.by_group(staging.input(kernel.in, kernel.mean.dtype)),
                           .eps = kernel.eps});
  if (kernel.weight || kernel.bias) {
    backend.launch(Map{MapOp::AddCMul, out, grouping.by_channel_or(kernel.bias, 0), out,
                       grouping.by_channel_or(kernel.weight, 1)});
  }
  staging.finish();
}

void compose(Backend& backend, const GroupNormBackward& kernel) {
  const Grouping grouping{kernel.in, kernel.mean};
  const DType dtype = kernel.mean.dtype;
  Staging staging(backend);
  const Array in = grouping.by_group(staging.input(kernel.in, dtype));
  const Array grad_out = staging.input(kernel.grad_out, dtype);
  const Array work = staging.scratch(dtype, kernel.in.shape), grouped = grouping.by_group(work);
  if (kernel.grad_bias)
    backend.launch(Reduce{ReduceOp::Sum, grouping.by_channel(kernel.grad_bias), grad_out});
  if (kernel.grad_weight) {
    backend.launch(Map{MapOp::Sub, grouped, in, grouping.column(kernel.mean)});
    backend.launch(Map{MapOp::Mul, grouped, grouped, grouping.column(kernel.inverse_std)});
    backend.launch(Map{MapOp::Mul, work, work, grad_out});
    backend.launch(Reduce{ReduceOp::Sum, grouping.by_channel(kernel.grad_weight), work});
  }
  if (!kernel.grad_in) return;
  backend.launch(Map{MapOp::Mul, work, grad_out, grouping.by_channel_or(kernel.weight, 1)});
  backend.launch(LayerNormBackward{.grad_in = grouping.by_group(staging.output(kernel.grad_in, dtype)),
                                   .grad_out = grouped,
                                   .in = in,
                                   .mean = grouping.flat(kernel.mean),
                                   .inverse_std = grouping.flat(kernel.inverse_std)});
  staging.finish();
}

}  // namespace culprit::kernels::portable
