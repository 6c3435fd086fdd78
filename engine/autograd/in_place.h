// Views and in-place writes. Every write that a user can see comes through here, and is our evidence.
#pragma once

#include <functional>

#include "engine/tensor/tensor.h"

namespace culprit::engine {

/// An alias of `source` that autograd knows to be a view, so that a write to either reaches the other's
/// history. The op still records its own gradient for it. Pass OneOfMany from split, chunk and unbind.
Tensor make_view(const Tensor& source, const Dims& shape, const Dims& strides, std::int64_t offset,
                 TensorImpl::ViewKind kind = TensorImpl::ViewKind::Plain);

/// Refuses an operand of a write that shares some elements with the target, as in `x[1:] += x[:-1]`.
void check_no_partial_overlap(const Tensor& target, const Tensor& operand);

/// The in-place form of any op: `target` takes the values and the history of `compute(old value)`.
/// As in PyTorch, a save of the old value is safe from this write, and a save of the result watches
/// `target`. The result must broadcast to `target` and cast to its kind of dtype.
void apply_in_place(const Tensor& target, const std::function<Tensor(const Tensor&)>& compute);

/// `target.copy_(source)`: broadcasts and converts, and the old values get a gradient of zero.
void overwrite(const Tensor& target, const Tensor& source);

/// For a write whose gradient reads none of the old values, so that they need no copy. `write` changes the
/// memory of `target`, and returns an alias of that shape whose history `target` takes.
void write_in_place(const Tensor& target, const std::function<Tensor()>& write);

/// The in-place form of a view op, such as `squeeze_`: `target` takes the shape, strides and history of
/// `view(target)`.
void change_geometry(const Tensor& target, const std::function<Tensor(const Tensor&)>& view);

/// Notes a write that a kernel made directly, outside any graph. All but a fused optimizer's bump the
/// version.
void note_write(const Tensor& target, Writer writer = Writer::Op);

/// `target.data = source`: the tensor keeps its identity and takes the other's storage, shape and dtype.
void set_data(const Tensor& target, const Tensor& source);

}  // namespace culprit::engine
