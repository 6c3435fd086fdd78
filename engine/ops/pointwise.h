// An elementwise op of up to three operands, from its kernel and its partial derivatives.
#pragma once

#include "engine/ops/map.h"

namespace culprit::engine::ops {

/// What a derivative may use. Tensors that it did not ask for may be absent.
struct Terms {
  Tensor grad;
  Operand a, b, c;
  Tensor result;
  double alpha;
};

enum Reads : std::uint8_t {
  kA = 1,
  kB = 2,
  kC = 4,
  kResult = 8,
  /// PyTorch saves a number as it saves a tensor, so backward frees it and cannot run again.
  kNumbers = 16,
};

/// The gradient of one operand. As in PyTorch, an operand that only this one reads is saved only if this one
/// is wanted; the result, and operands that several read, are always saved.
struct Partial {
  int reads = 0;
  Tensor (*formula)(const Terms&) = nullptr;
};

/// map(), with a gradient for each operand that has a formula.
Tensor pointwise(MapOp op, std::initializer_list<Operand> operands, std::initializer_list<Partial> partials,
                 const MapOptions& options = {});

/// The derivatives of ops that pass the gradient on unchanged, and of step functions.
extern const Partial kUnchanged, kFlat;

}  // namespace culprit::engine::ops
