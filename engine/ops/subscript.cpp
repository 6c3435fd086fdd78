// `x[...]`. Integers and slices make a view; tensors and lists then pick from that view.
#include "engine/ops/subscript.h"

#include "engine/autograd/in_place.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/creation.h"
#include "engine/ops/families.h"
#include "engine/ops/gather.h"
#include "engine/ops/map.h"
#include "engine/ops/reductions.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/ops/where.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/values/containers.h"

namespace culprit::engine::ops {
namespace {

bool is_mask(const Tensor& index) { return index.dtype() <= DType::UInt8; }

/// A tensor of positions along one axis, or a mask over as many axes as it has.
struct TensorIndex {
  Tensor tensor;
  int axis;

  int axes() const { return is_mask(tensor) ? tensor.dim() : 1; }
};

/// What is left of a subscript once its integers and slices have been applied.
struct Subscript {
  Tensor view;
  std::vector<TensorIndex> indices;
};

/// The parts between the commas, with lists and booleans as tensors.
std::vector<Value> subscripts_in(const Value& index) {
  const auto* sequence = index.object<Sequence>();
  const bool is_tuple = sequence != nullptr &&
                        (!sequence->is_list || (sequence->items.size() < 32 &&
                                                !std::ranges::all_of(sequence->items, &Value::is_number)));
  std::vector<Value> items = is_tuple ? sequence->items : std::vector{index};
  for (Value& item : items) {
    if (item.get_if<bool>() != nullptr || (item.object() != nullptr && item.object<Slice>() == nullptr)) {
      const Tensor tensor = tensor_from(item);
      item = is_mask(tensor) ? tensor : cast(tensor, DType::Int64);
    } else if (item.is_tensor() && item.tensor().is_floating()) {
      OpError error("tensors used as indices must be long, int, byte or bool tensors");
      error.hint = "convert the index with .long()";
      throw error;
    } else if (item.get_if<double>() != nullptr || item.text() != nullptr) {
      refuse(
          "only integers, slices (`:`), ellipsis (`...`), None and long or byte Variables are valid indices "
          "(got "
          "{})",
          item.type_name());
    }
  }
  return items;
}

int axes_named(std::span<const Value> items) {
  int count = 0;
  for (const Value& item : items) {
    if (item.is_tensor()) {
      count += TensorIndex{item.tensor(), 0}.axes();
    } else if (!item.is_none() && item.get_if<Value::Ellipsis>() == nullptr) {
      ++count;
    }
  }
  return count;
}

Tensor sliced(const Tensor& input, int axis, const Slice& slice) {
  if (slice.step.value_or(1) <= 0) {
    OpError error("step must be greater than zero");
    error.hint = "reverse a tensor with .flip(dim)";
    throw error;
  }
  const auto [start, count, step] = slice.resolve(input.size(axis));
  return count == input.size(axis) ? input : narrow(input, axis, start, count, count > 1 ? step : 1);
}

Subscript apply_basic_indices(const Tensor& input, const Value& index) {
  const std::vector<Value> items = subscripts_in(index);
  int unnamed = input.dim() - axes_named(items);
  if (unnamed < 0) {
    if (input.dim() > 0) refuse("too many indices for tensor of dimension {}", input.dim());
    refuse("invalid index of a 0-dim tensor. Use `tensor.item()` to convert a 0-dim tensor to a number");
  }
  Subscript result{input};
  Tensor& view = result.view;
  int axis = 0;
  for (const Value& item : items) {
    const auto* tensor = item.get_if<Tensor>();
    if (item.is_none()) {
      view = unsqueeze(view, axis++);
    } else if (item.get_if<Value::Ellipsis>() != nullptr) {
      axis += std::exchange(unnamed, 0);
    } else if (const auto* slice = item.object<Slice>()) {
      view = sliced(view, axis++, *slice);
    } else if (tensor == nullptr || (tensor->dim() == 0 && !is_mask(*tensor))) {
      const bool guessed = tensor != nullptr && !tensor->buffer().known;
      view = select(view, axis, guessed ? 0 : item.integer());
    } else {
      if (tensor->dim() == 0) view = unsqueeze(view, axis);
      result.indices.push_back({tensor->dim() == 0 ? with_an_axis(copy_of(*tensor)) : *tensor, axis});
      axis += result.indices.back().axes();
    }
  }
  return result;
}

void check_mask(const Tensor& input, const TensorIndex& mask) {
  for (int axis = 0; axis < mask.axes(); ++axis) {
    if (mask.tensor.size(axis) == input.size(mask.axis + axis)) continue;
    refuse(
        "The shape of the mask {} at index {} does not match the shape of the indexed tensor {} at index {}",
        mask.tensor.shape(), axis, input.shape(), mask.axis + axis);
  }
}

/// The positions that an index picks among its own axes, checked.
Tensor checked_positions(const Tensor& input, const TensorIndex& index) {
  if (is_mask(index.tensor)) {
    check_mask(input, index);
    return nonzero_positions(index.tensor);
  }
  const auto length = static_cast<double>(input.size(index.axis));
  check_range(index.tensor, {Range::Kind::Index, -length, length - 1});
  return index.tensor;
}

/// The row-major position of each element that the indices pick, among the axes in this `order`. Those that
/// are `gaps` have no index and are taken whole, so each adds an axis to the positions.
Tensor flat_positions(const Tensor& input, const std::vector<TensorIndex>& indices, const Dims& gaps,
                      const Dims& order) {
  if (indices.size() == 1) return checked_positions(input, indices[0]);
  const auto step_along = [&](std::int64_t axis) {
    double step = 1;
    for (int later = order.size() - 1; order[later] != axis; --later)
      step *= static_cast<double>(input.size(order[later]));
    return step;
  };
  Tensor flat;
  for (const TensorIndex& index : indices) {
    const std::int64_t length = sizes_between(input.shape(), index.axis, index.axis + index.axes()).product();
    const double step = step_along(index.axis + index.axes() - 1);
    const Tensor positions =
        map(MapOp::Remainder, {checked_positions(input, index), length}, {.dtype = DType::Int64});
    try {
      flat = flat ? add(flat, positions, step) : step == 1 ? positions : add(0, positions, step);
    } catch (const OpError&) {
      refuse("shape mismatch: indexing tensors could not be broadcast together with shapes {}, {}",
             flat.shape(), positions.shape());
    }
  }
  for (const std::int64_t axis : gaps)
    flat = add(unsqueeze(flat, -1), arange(input.size(axis)), step_along(axis));
  return flat;
}

bool are_neighbours(const Dims& axes) { return axes.back() - axes[0] + 1 == axes.size(); }

/// The axes before and between the `indexed` ones, if those lie apart and few of their elements are picked.
/// To spell out the positions along these axes is then quicker than to copy the tensor so that the others
/// meet.
Dims gaps_to_index(const Subscript& subscript, const Dims& indexed) {
  if (are_neighbours(indexed)) return {};
  double share = 1;  // At most.
  Dims last_shape;
  for (const TensorIndex& index : subscript.indices) {
    if (std::exchange(last_shape, index.tensor.shape()) != index.tensor.shape() || is_mask(index.tensor))
      share *= static_cast<double>(index.tensor.numel());
  }
  Dims gaps;
  for (int axis = 0; axis <= indexed.back(); ++axis) {
    if (has_axis(indexed, axis)) {
      share /= static_cast<double>(std::max<std::int64_t>(subscript.view.size(axis), 1));
    } else {
      gaps.push_back(axis);
    }
  }
  return share <= 0.25 ? gaps : Dims();
}

/// Tensor indices as one list of positions along one axis. The indexed axes merge into that axis, which stays
/// where they were if they are neighbours, and otherwise comes first.
class Selection {
 public:
  explicit Selection(const Subscript& subscript) {
    const auto& [input, indices] = subscript;
    Dims indexed;
    for (const TensorIndex& index : indices) {
      given_.push_back(index.tensor);
      for (int axis = 0; axis < index.axes(); ++axis) indexed.push_back(index.axis + axis);
    }
    const bool each_has_one_axis = indexed.size() == std::ssize(indices);
    axis_ = are_neighbours(indexed) ? indexed[0] : 0;
    const Dims gaps = gaps_to_index(subscript, indexed);
    indexed = joined(indexed, gaps);
    // In the order of their memory they often merge without a copy. A mask's axes must keep theirs.
    std::ranges::sort(indexed, std::greater(), [&](std::int64_t axis) {
      return std::pair(each_has_one_axis ? subscript.view.strides()[axis] : 0, -axis);
    });
    order_ = joined(all_axes(axis_), indexed);
    for (int axis = axis_; axis < input.dim(); ++axis) {
      if (!has_axis(indexed, axis)) order_.push_back(axis);
    }
    for (const std::int64_t axis : order_) ordered_.push_back(input.size(axis));

    const Tensor positions = flat_positions(input, indices, gaps, indexed);
    const int end = axis_ + indexed.size();
    const Dims before = sizes_between(ordered_, 0, axis_), after = sizes_between(ordered_, end, input.dim());
    merged_ = joined(joined(before, {sizes_between(ordered_, axis_, end).product()}), after);
    picked_ = with_size(merged_, axis_, positions.numel());
    shape_ = joined(joined(before, positions.shape()), after);
    index_ = along_axis(flatten(positions), axis_, merged_.size());
  }

  Tensor read(const Tensor& input) const {
    const Tensor result = gathered(merge(input), axis_, index_, picked_, given_);
    return shape_ == picked_ ? result : reshape_result(result, shape_);
  }

  /// A differentiable copy.
  Tensor written(ScatterOp op, const Tensor& input, const Tensor& values) const {
    return unmerge(scattered(op, merge(input), axis_, index_, spread(values), given_));
  }

  void write(ScatterOp op, const Tensor& target, const Tensor& values) const {
    if (!is_viewable(permute(target.detach(), order_), merged_)) {
      apply_in_place(target, [&](const Tensor& old) { return written(op, old, values); });
      return;
    }
    const Tensor source = spread(values->storage == target->storage ? clone(values) : values);
    const bool records = context().modes.grad && ((target->base ? target->base : target).requires_grad() ||
                                                  target.requires_grad() || values.requires_grad());
    if (!records) {
      scatter_values(op, merge(target), axis_, index_, source);
      note_write(target);
      return;
    }
    write_in_place(target, [&] {
      const Tensor merged = merge(target);
      return unmerge(scattered_into(merged.detach(), op, merged, axis_, index_, source, given_));
    });
  }

 private:
  bool is_plain() const { return merged_.size() == order_.size(); }
  Tensor merge(const Tensor& input) const {
    return is_plain() ? input : reshape(permute(input, order_), merged_);
  }
  Tensor unmerge(const Tensor& merged) const {
    return is_plain() ? merged : permute(reshape(merged, ordered_), inverse_order(order_));
  }

  Tensor spread(const Tensor& values) const {
    for (int back = 1; back <= values.dim(); ++back) {
      if (back <= shape_.size() &&
          (values.size(-back) == 1 || values.size(-back) == shape_[shape_.size() - back])) {
        continue;
      }
      // A shapes-only run has only guessed how many elements a mask picks.
      if (!index_.buffer().known) return expand(sum(values), picked_);
      refuse("shape mismatch: value tensor of shape {} cannot be broadcast to indexing result of shape {}",
             values.shape(), shape_);
    }
    return reshape(expand(values, shape_), picked_);
  }

  std::vector<Tensor> given_;
  int axis_;
  Tensor index_;
  Dims order_, ordered_;  ///< The input's axes with the indexed ones together, and their sizes.
  Dims merged_;           ///< The same with those as one.
  Dims picked_, shape_;   ///< The result, with one axis for the positions and with the indices' own.
};

Tensor assigned_values(const Value& value, const Tensor& target) {
  if (value.is_number()) {
    // Here, unlike in fill_, a number too large for a half type becomes an infinity.
    check_fits(value.number(), widened(target.dtype()));
    return Tensor::full({}, value.number(), target.dtype());
  }
  if (!value.is_tensor()) refuse("can't assign a {} to a tensor", value.type_name());
  Tensor values = value.tensor();
  while (values.dim() > 0 && values.size(0) == 1) values = squeeze(values, 0);
  return values;
}

void check_put_dtype(const Tensor& target, const Tensor& values) {
  if (values.dtype() == target.dtype()) return;
  OpError error(
      fmt::format("Index put requires the source and destination dtypes match, got {} for the destination "
                  "and {} for the source.",
                  scalar_name(target.dtype()), scalar_name(values.dtype())));
  error.hint = "convert the values with .to(destination.dtype)";
  throw error;
}

Subscript tensor_indices(const Tensor& input, const std::vector<Tensor>& indices, const Tensor& values) {
  check_put_dtype(input, values);
  if (indices.empty()) refuse("at least one index must be provided");
  std::vector<Value> items(indices.size());
  std::ranges::transform(indices, items.begin(), with_an_axis);
  return apply_basic_indices(input, make_tuple(std::move(items)));
}

Tensor index_put(const Tensor& input, const std::vector<Tensor>& indices, const Tensor& values,
                 bool accumulate) {
  return Selection(tensor_indices(input, indices, values))
      .written(accumulate ? ScatterOp::Add : ScatterOp::Assign, input, values);
}

}  // namespace

Tensor get_item(const Tensor& input, const Value& index) {
  const Subscript subscript = apply_basic_indices(input, index);
  if (!subscript.indices.empty()) return Selection(subscript).read(subscript.view);
  if (!subscript.view.is(input)) return subscript.view;
  return strided_view(input, input.shape(), input.strides(), input.offset(),
                      [](const Tensor& grad, const Dims&) { return grad; });
}

void set_item(const Tensor& input, const Value& index, const Value& value) {
  const Subscript subscript = apply_basic_indices(input, index);
  const auto& [target, indices] = subscript;
  const Tensor values = assigned_values(value, target);
  if (indices.empty()) {
    check_expands_to(values.shape(), target.shape());
    // As in PyTorch, values that are repeated, as in `x[:] = x[0]`, may overlap the target.
    const bool repeats = values->storage == target->storage && values.shape() != target.shape();
    overwrite(target, repeats ? clone(values) : values);
  } else if (indices.size() == 1 && indices[0].tensor.dtype() == DType::Bool && values.dim() == 0) {
    // One value under one mask needs no positions, and so no wait for the device.
    check_mask(target, indices[0]);
    Tensor mask = indices[0].tensor;
    while (indices[0].axis + mask.dim() < target.dim()) mask = unsqueeze(mask, -1);
    apply_in_place(target, [&](const Tensor& old) { return where(mask, cast(values, old.dtype()), old); });
  } else {
    check_put_dtype(target, values);
    Selection(subscript).write(ScatterOp::Assign, target, values);
  }
}

void declare_subscript(OpList& ops) {
  ops.push_back({{"__getitem__(input, index)", get_item},
                 kMethod,
                 {"x[1]", "x[:, 1::2]", "x[None, ..., -1]", "x[...]", "x[i_0d]", "x[i_2x2]", "x[:, [3, -4]]",
                  "x[m]", "x[m_3, 1:]", "x[range(3), i_3]", "x_3x2x4[i_2x1, :, j_5 - 3]", "x_2x3x4[1:, m]",
                  "x_2x3x4[0, i_2, 1]", "x.t()[i_2, j_2]", "x[True]"},
                 "the tensors in the index"});
  ops.push_back(
      {{"__setitem__(input, index, value)", set_item},
       kMethod,
       {"t = x.clone(); t[1] = y_4; t", "t = x.clone(); t[:, ::2] = 5; t", "t = x.clone(); t[m] = y_0d; t",
        "t = x.clone(); t[m_3] = 0; t", "t = x.clone(); t[m] = y[m]; t",
        "t = x_3x2x4.clone(); t[[2, 0], :, [1, -1]] = y_2; t", "t = c.clone(); t[range(3), i_3] += 1; t",
        "t = c.clone(); t[1:, [0, 2]] = y_2x2; t", "t = k.clone(); t[0] = p_1x4; t"},
       "the tensors in the index"});
  ops.push_back(
      {{"index_put(input, indices, values, accumulate=False)", index_put},
       kWritable,
       {"x.index_put((i_5, j_5), y_5, accumulate=True)", "x.index_put([torch.tensor([2, 0])], y_4)"},
       "indices"});
}

}  // namespace culprit::engine::ops
