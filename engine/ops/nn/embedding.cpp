#include <limits>

#include "engine/autograd/in_place.h"
#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/creation.h"
#include "engine/ops/gather.h"
#include "engine/ops/map.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/literals.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/reductions.h"
#include "engine/ops/sort.h"
#include "engine/ops/views.h"
#include "engine/ops/where.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/context.h"
#include "engine/tensor/launch.h"

namespace culprit::engine::ops {
namespace {

using OptionalIndex = std::optional<std::int64_t>;

OptionalIndex wrap_padding(OptionalIndex padding, const Tensor& weight) {
  if (!padding) return padding;
  if (*padding < -weight.size(0) || *padding >= weight.size(0))
    refuse("Padding_idx must be within num_embeddings");
  return *padding < 0 ? *padding + weight.size(0) : *padding;
}

/// Shrinks the rows that are looked up, in the table itself.
void renormalize(const Tensor& weight, const Tensor& column, double max_norm, double order) {
  const NoGrad no_grad;
  const Tensor rows = gather_values(weight, 0, column, {column.size(0), weight.size(1)});
  const Tensor norms = vector_norm(rows, order, {1}, true);
  const Tensor factors = where(map(MapOp::Greater, {norms, max_norm}), max_norm / (norms + 1e-7), 1);
  scatter_values(ScatterOp::Assign, weight, 0, column, rows * factors);
  note_write(weight);
}

Tensor table_gradient(const Dims& shape, Tensor grad, const Tensor& column, OptionalIndex padding,
                      bool by_frequency) {
  if (by_frequency) {
    const Tensor counts = scatter_gradient(full_like(column, 1), 0, column, {shape[0], 1});
    grad = grad / gather_values(counts, 0, column, column.shape());
  }
  Tensor table = zeros(shape, grad.dtype());
  launch(kernels::Scatter{.op = ScatterOp::Add,
                          .out = update(table),
                          .source = read(grad),
                          .index = read(column),
                          .skipped = padding});
  return table;
}

/// Checks a lookup, and returns its padding index, counted from the front.
OptionalIndex check_lookup(const Tensor& input, const Tensor& weight, OptionalIndex padding_idx) {
  if (weight.dim() != 2) refuse("'weight' must be 2-D");
  if (input.dtype() != DType::Int64 && input.dtype() != DType::Int32) {
    OpError error(
        fmt::format("Expected tensor for argument #1 'indices' to have one of the following scalar types: "
                    "Long, Int; but got torch.cuda.{}Tensor instead (while checking arguments for embedding)",
                    scalar_name(input.dtype())));
    error.hint = "convert the indices with .long()";
    throw std::move(error);
  }
  const OptionalIndex padding = wrap_padding(padding_idx, weight);
  check_range(input, {Range::Kind::Index, 0, static_cast<double>(weight.size(0) - 1)});
  return padding;
}

Tensor embedding(const Tensor& input, const Tensor& weight, OptionalIndex padding_idx,
                 std::optional<double> max_norm, double norm_type, bool by_frequency, bool /*sparse*/) {
  const OptionalIndex padding = check_lookup(input, weight, padding_idx);
  const Tensor column = as_rows(input, 0);
  if (max_norm) renormalize(weight, column, *max_norm, norm_type);
  Dims shape = input.shape();
  shape.push_back(weight.size(1));
  Tensor result = Tensor::empty(shape, weight.dtype());
  const Tensor rows = as_rows(result);
  launch(kernels::Gather{.out = write(rows), .in = read(weight), .index = read(column)});
  if (Tape tape{weight}) {
    tape.record(result, [=, indices = tape.save(input)](Backward& back) {
      back.give(0, table_gradient(back.input_shape(0), as_rows(back.grad()), as_rows(back[indices], 0),
                                  padding, by_frequency));
    });
  }
  return result;
}

/// The bag of each index, and how many bags there are.
std::pair<Tensor, std::int64_t> assign_bags(const Tensor& input, const OptionalTensor& offsets,
                                            bool include_last_offset) {
  const Tensor positions = arange(input.numel());
  if (input.dim() == 2 && !offsets) return {map(MapOp::FloorDiv, {positions, input.size(1)}), input.size(0)};
  if (input.dim() != 1 || !offsets || offsets->dim() != 1) {
    refuse("input has to be a 2D Tensor without offsets, or a 1D Tensor with 1D offsets");
  }
  const std::int64_t count = offsets->numel() - (include_last_offset ? 1 : 0);
  return {search_sorted(narrow(*offsets, 0, 0, count), positions, true) - 1, count};
}

Tensor sum_rows(const Tensor& table, const Tensor& index, const Tensor& starts, const Tensor& factors,
                OptionalIndex skipped = {}) {
  Tensor sums = Tensor::empty({starts.numel() - 1, table.size(1)}, table.dtype());
  launch(kernels::SumRows{write(sums), read(table), read(index), read(starts), read(factors), skipped});
  return sums;
}

/// Each row of the table gets the gradients of the bags that hold it.
Tensor bagged_table_gradient(std::int64_t rows, const Tensor& grad, const Tensor& index, const Tensor& bags,
                             const Tensor& factors, OptionalIndex padding, bool by_frequency) {
  const Tensor order = sorted(index, 0, false).indices;
  const auto in_order = [&](const Tensor& each) {
    return each ? gather_values(each, 0, order, order.shape()) : each;
  };
  const Tensor counts = Tensor::full({rows + 1}, 0, DType::Int64), uses = narrow(counts, 0, 1, rows);
  scatter_values(ScatterOp::Add, uses, 0, index, full_like(order, 1));
  const Tensor table = sum_rows(grad, in_order(bags), cumsum(counts, 0), in_order(factors));
  if (padding) fill_values(narrow(table, 0, *padding, 1), 0);
  return by_frequency ? table / unsqueeze(clamp(uses, 1, {}), 1) : table;
}

/// Sums the rows that `input` names by their `bags`, which ascend, without making a copy of each.
Tensor sum_bags(const Tensor& input, const Tensor& weight, const Tensor& factors, const Tensor& bags,
                std::int64_t count, OptionalIndex padding, bool by_frequency) {
  const Tensor index = flatten(input), starts = search_sorted(bags, arange(count + 1), false);
  Tensor sums = sum_rows(weight, index, starts, factors, padding);
  if (Tape tape{weight, factors}) {
    const Saved saved_input = tape.save(input), saved_bags = tape.save(bags);
    const Saved table = tape.save_for(1, weight), scales = tape.save_for(0, factors);
    tape.record(sums, [=](Backward& back) {
      const Tensor column = as_rows(back[saved_input], 0);
      if (back.needs(0)) {
        back.give(0, bagged_table_gradient(back.input_shape(0)[0], back.grad(), flatten(column),
                                           back[saved_bags], back[scales], padding, by_frequency));
      }
      if (!back.needs(1)) return;
      const Dims shape{column.size(0), back.grad().size(1)};
      const Tensor grad = gather_values(back.grad(), 0, unsqueeze(back[saved_bags], 1), shape);
      const Tensor products = sum(grad * gather_values(back[table], 0, column, shape), {1});
      back.give(1, padding ? zero_where(map(MapOp::Equal, {flatten(column), *padding}), products) : products);
    });
  }
  return sums;
}

Tensor embedding_bag(const Tensor& input, const Tensor& weight, const OptionalTensor& offsets,
                     std::optional<double> max_norm, double norm_type, bool by_frequency,
                     const std::string& mode, bool sparse, const OptionalTensor& sample_weights,
                     bool include_last_offset, OptionalIndex padding_idx) {
  if (mode != "sum" && mode != "mean" && mode != "max") refuse("mode has to be one of sum, mean or max");
  if (sample_weights && (mode != "sum" || sample_weights->shape() != input.shape())) {
    refuse("embedding_bag: per_sample_weights needs mode='sum' and the shape of the input");
  }
  const auto [bags, count] = assign_bags(input, offsets, include_last_offset);
  const OptionalIndex padding = check_lookup(input, weight, padding_idx);
  check_floating(weight, "embedding_bag");
  check_dtype(or_undefined(sample_weights), weight.dtype());
  check_range(bags, {Range::Kind::Index, 0, static_cast<double>(count - 1)});
  if (max_norm) renormalize(weight, as_rows(input, 0), *max_norm, norm_type);
  const Tensor factors = sample_weights ? flatten(*sample_weights) : Tensor();
  if (mode == "sum") return sum_bags(input, weight, factors, bags, count, padding, by_frequency);

  // Padding goes into one more bag, which is dropped.
  const Tensor places =
      unsqueeze(padding ? masked_fill(bags, map(MapOp::Equal, {flatten(input), *padding}), count) : bags, 1);
  const auto without_padding = [count = count](const Tensor& all) { return narrow(all, 0, 0, count); };
  const Tensor sizes = without_padding(scatter_gradient(full_like(places, 1), 0, places, {count + 1, 1}));
  if (mode == "mean")
    return sum_bags(input, weight, {}, bags, count, padding, by_frequency) / clamp(sizes, 1, {});
  const Tensor rows = flatten(embedding(input, weight, padding, {}, norm_type, by_frequency, sparse), 0, -2);
  const Tensor lowest =
      Tensor::full({count + 1, weight.size(1)}, -std::numeric_limits<double>::infinity(), weight.dtype());
  const Value peaks = "scatter_reduce"_op(lowest, 0, expand(places, rows.shape()), rows, "amax");
  return masked_fill(without_padding(peaks.tensor()), map(MapOp::Equal, {sizes, 0}), 0);
}

}  // namespace

void declare_embeddings(OpList& ops) {
  constexpr std::string_view kUnread = "only some rows are looked up";
  ops.insert(
      ops.end(),
      {
          {.function = {"embedding(input, weight, padding_idx=None, max_norm=None, norm_type=2.0, "
                        "scale_grad_by_freq=False, sparse=False)",
                        embedding},
           .spellings = kFunctional,
           .examples = {"F.embedding(i, w_4x2)", "F.embedding(i.t(), c_4x2, padding_idx=-3)",
                        "F.embedding(i_0d, w)",
                        "table = c_4x3.clone(); (F.embedding(i_2, table, max_norm=0.7), table)"},
           .saves = "input",
           .drops_nan = kUnread},
          {.function = {"embedding_bag(input, weight, offsets=None, max_norm=None, norm_type=2, "
                        "scale_grad_by_freq=False, mode='mean', "
                        "sparse=False, per_sample_weights=None, include_last_offset=False, padding_idx=None)",
                        embedding_bag},
           .spellings = kFunctional,
           .examples = {"F.embedding_bag(i, w_4x2, padding_idx=1)",
                        "F.embedding_bag(i_6, w, torch.tensor([0, 2, 2]), mode='max')",
                        "F.embedding_bag(i_6, w, torch.tensor([0, 4, len(i_6)]), mode='sum', "
                        "per_sample_weights=x_6, include_last_offset=True)"},
           .saves = "input",
           .drops_nan = kUnread},
      });
}

}  // namespace culprit::engine::ops
