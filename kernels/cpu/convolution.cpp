#include "kernels/portable/convolution.h"

#include "kernels/cpu/conv_plans.h"
#include "kernels/cpu/depthwise.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/patchwise.h"
#include "kernels/cpu/wide_filters.h"
#include "kernels/cpu/winograd.h"

namespace culprit::kernels::cpu {
namespace {

/// oneDNN has no float64, and takes no empty arrays.
bool needs_reference(const ConvArrays& arrays) {
  return arrays.in.dtype == DType::Float64 || arrays.in.numel() == 0 || arrays.out.numel() == 0;
}

/// Our own loops are written for images, so a sequence becomes one with a single row.
void add_axis_of_rows(ConvArrays& arrays, ConvGeometry& geometry) {
  for (Array* array : {&arrays.in, &arrays.out, &arrays.weight}) {
    array->strides.insert(2, array->shape[2] * array->strides[2]);
    array->shape.insert(2, 1);
  }
  geometry.stride.insert(0, 1);
  geometry.padding.insert(0, 0);
  geometry.dilation.insert(0, 1);
}

void convolve(Device& device, ConvPass pass, ConvArrays arrays, ConvGeometry geometry) {
  if (arrays.in.rank() == 3) add_axis_of_rows(arrays, geometry);
  portable::Staging staging(device.backend());
  const auto staged = [&](const Array& array, bool written) {
    return written ? staging.output(array, DType::Float32) : staging.input(array, DType::Float32);
  };
  const auto image = [&](const Array& array, bool written) {
    return Array{staged(with_last(array, 1), written).data, DType::Float32, array.shape,
                 channels_last_strides(array.shape)};
  };
  const bool for_weights = pass == ConvPass::BackwardWeights;
  const bool weight_last = is_contiguous(with_last(arrays.weight, 1));
  const ConvArrays plain{image(arrays.in, pass == ConvPass::BackwardData),
                         image(arrays.out, pass == ConvPass::Forward),
                         weight_last ? image(arrays.weight, for_weights) : staged(arrays.weight, for_weights),
                         staged(arrays.bias, false)};
  const auto takes_it = [&](auto method) { return method(device, pass, plain, geometry); };
  if (!takes_it(try_depthwise) && !takes_it(try_winograd) && !takes_it(try_wide_filters) &&
      !takes_it(try_patchwise))
    device.conv_plans().run(device.backend(), pass, plain, geometry);
  staging.finish();
}

}  // namespace

void run(Device& device, const Conv& kernel) {
  const ConvArrays arrays{kernel.in, kernel.out, kernel.weight, kernel.bias};
  if (needs_reference(arrays)) return portable::run(device, kernel);
  convolve(device, ConvPass::Forward, arrays, kernel.geometry);
}

void run(Device& device, const ConvBackwardData& kernel) {
  const ConvArrays arrays{kernel.grad_in, kernel.grad_out, kernel.weight};
  if (needs_reference(arrays)) return portable::run(device, kernel);
  convolve(device, ConvPass::BackwardData, arrays, kernel.geometry);
  const Array by_pixel = with_last(kernel.grad_in, 1);
  if (kernel.bias) run(device, Map{MapOp::Add, by_pixel, by_pixel, kernel.bias});
}

void run(Device& device, const ConvBackwardWeights& kernel) {
  const ConvArrays arrays{kernel.in, kernel.grad_out, kernel.grad_weight};
  if (needs_reference(arrays)) return portable::run(device, kernel);
  convolve(device, ConvPass::BackwardWeights, arrays, kernel.geometry);
  portable::reduce_to_bias(device.backend(), kernel);
}

}  // namespace culprit::kernels::cpu
