#include "probes/hosts/engine/measure.h"

#include "engine/tensor/context.h"
#include "engine/tensor/launch.h"

namespace culprit::probes {
namespace {

using namespace engine;

double reduce(kernels::ReduceOp op, const Tensor& tensor) {
  const DType dtype = tensor.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  const Tensor result = Tensor::empty(Dims::filled(tensor.dim(), 1), dtype);
  context().backend->launch(kernels::Reduce{op, physical_array(result), physical_array(tensor)});
  return result.item();
}

}  // namespace

void scan(const Tensor& tensor, bool infinities) {
  if (!tensor.is_floating() || !tensor.buffer().known) return;
  context().backend->launch(kernels::ScanNonFinite{physical_array(tensor), infinities});
}

bool has_non_finite(const Tensor& tensor, bool infinities) {
  scan(tensor, infinities);
  return context().backend->take_non_finite_flag();
}

std::optional<bool> has_fractions(const Tensor& tensor) {
  if (!tensor.is_floating() || !tensor.buffer().known) return std::nullopt;
  const Tensor fractions = Tensor::empty(tensor.shape(), tensor.dtype());
  context().backend->launch(
      kernels::Map{kernels::MapOp::Frac, physical_array(fractions), physical_array(tensor)});
  return largest_magnitude(fractions) > 0;
}

double largest_magnitude(const Tensor& tensor) { return reduce(kernels::ReduceOp::MaxAbs, tensor); }
double sum_of_squares(const Tensor& tensor) { return reduce(kernels::ReduceOp::SumSquares, tensor); }

}  // namespace culprit::probes
