#include "kernels/portable/convolution.h"

namespace culprit::kernels::portable {

void reduce_to_bias(Backend& backend, const ConvBackwardWeights& kernel) {
  if (!kernel.grad_bias) return;
  const Array by_pixel = with_last(kernel.grad_out, 1);
  Dims shape = Dims::filled(by_pixel.rank(), 1);
  shape.back() = by_pixel.shape.back();
  backend.launch(Reduce{ReduceOp::Sum, broadcast(kernel.grad_bias, shape), by_pixel});
}

ConvShape::ConvShape(const Array& in, const Array& out, const Array& weight, const ConvGeometry& geometry)
    : windows(in.shape, out.shape, weight.shape, geometry),
      batch(in.shape[0]),
      in_channels(in.shape[1]),
      out_channels(out.shape[1]),
      groups(geometry.groups),
      group_inputs(in_channels / groups),
      group_outputs(out_channels / groups) {}

}  // namespace culprit::kernels::portable
