// Elementwise kernels on tensors. Nothing here records a gradient.
#pragma once

#include "engine/ops/dtypes.h"
#include "kernels/table/elementwise.h"

namespace culprit::engine::ops {

using kernels::MapOp;

struct MapOptions {
  double alpha = 1;
  double beta = 1;
  /// If unset: Bool for a test, and otherwise result_type(), made floating where the formula is.
  std::optional<DType> dtype;
};

/// A new tensor, laid out like its operands, which broadcast: `map(MapOp::LeakyRelu, {x}, {.alpha = 0.1})`.
Tensor map(MapOp op, std::initializer_list<Operand> operands, const MapOptions& options = {});

/// The same into `out`, which may be one of the operands. It bumps no version.
void map_into(const Tensor& out, MapOp op, std::initializer_list<Operand> operands,
              const MapOptions& options = {});

}  // namespace culprit::engine::ops
