#include "kernels/cpu/patchwise.h"

#include "kernels/portable/staging.h"

namespace culprit::kernels::cpu {
namespace {

/// The input as [samples, rows, columns, window's rows, window's columns, channels].
Array patches_of(const ConvArrays& arrays, const Dims& stride) {
  const Dims &out = arrays.out.shape, &weight = arrays.weight.shape, &steps = arrays.in.strides;
  return {arrays.in.data,
          arrays.in.dtype,
          {out[0], out[2], out[3], weight[2], weight[3], weight[1]},
          {steps[0], steps[2] * stride[0], steps[3] * stride[1], steps[2], steps[3], steps[1]}};
}

}  // namespace

bool try_patchwise(Backend& backend, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry) {
  if (geometry.groups != 1 || geometry.padding != Dims{0, 0} || geometry.dilation != Dims{1, 1}) return false;
  if (arrays.weight.shape[2] > geometry.stride[0] || arrays.weight.shape[3] > geometry.stride[1])
    return false;
  const Array patches = patches_of(arrays, geometry.stride);
  const std::int64_t filters = arrays.out.shape[1], pixels = arrays.out.numel() / filters;
  // Narrow matrices leave vectors half empty, and only many filters make up for copying the patches.
  if (patches.numel() / pixels < 16 || filters < (is_contiguous(patches) ? 16 : 64)) return false;
  portable::Staging staging(backend);
  const auto matrix = [&](const Array& array, std::int64_t rows, bool written) {
    const Array dense =
        written ? staging.output(array, DType::Float32) : staging.input(array, DType::Float32);
    return contiguous_array(dense.data, DType::Float32, {rows, array.numel() / rows});
  };
  const Array in = matrix(patches, pixels, pass == ConvPass::BackwardData);
  const Array out = matrix(with_last(arrays.out, 1), pixels, pass == ConvPass::Forward);
  const Array weight = matrix(with_last(arrays.weight, 1), filters, pass == ConvPass::BackwardWeights);
  if (pass == ConvPass::Forward) {
    backend.launch(
        MatMul{out, in, transposed(weight), arrays.bias ? broadcast(arrays.bias, out.shape) : Array{}});
  } else if (pass == ConvPass::BackwardData) {
    if (patches.numel() < arrays.in.numel()) backend.launch(Fill{arrays.in, 0});
    backend.launch(MatMul{in, out, weight});
  } else {
    backend.launch(MatMul{weight, transposed(out), in});
  }
  staging.finish();
  return true;
}

}  // namespace culprit::kernels::cpu
