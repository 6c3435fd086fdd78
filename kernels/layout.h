// Other windows on the same memory. None of these touches an element.
#pragma once

#include "kernels/array.h"

namespace culprit::kernels {

/// Stretches axes of size 1, and adds leading ones, with a stride of 0.
Array broadcast(const Array& array, const Dims& shape);

/// Axis i of the result is axis order[i] of `array`.
Array permuted(const Array& array, const Dims& order);

/// With its last two axes swapped.
Array transposed(const Array& array);

/// With `axis` moved to the end. An absent array stays absent.
Array with_last(const Array& array, int axis);

/// `length` elements of `axis`, from `start` on.
Array narrowed(const Array& array, int axis, std::int64_t start, std::int64_t length);

/// The `index`-th slice along the first axis.
Array slice(const Array& array, std::int64_t index);

/// Row-major memory under a shape.
Array contiguous_array(const void* data, DType dtype, const Dims& shape);

/// The same elements in the same row-major order, on as few axes as possible; at least one.
Array coalesced(const Array& array);

/// The axes from the largest stride to the smallest, after those that are broadcast.
Dims memory_order(const Array& array);

bool is_contiguous(const Array& array);

/// Whether the strides agree on every axis that is longer than 1. The shapes are equal.
bool same_strides(const Array& a, const Array& b);

/// The product of shape[first] to shape[last - 1].
std::int64_t extent(const Dims& shape, int first, int last);

}  // namespace culprit::kernels
