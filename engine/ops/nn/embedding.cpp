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
#include "engine/ops/views.h"
#include "engine/ops/where.h"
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

Tensor embedding(const Tensor& input, const Tensor& weight, OptionalIndex padding_idx,
                 std::optional<double> max_norm, double norm_type, bool by_frequency, bool /*sparse*/) {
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
  const Tensor starts = unsqueeze(cast(narrow(*offsets, 0, 0, count), DType::Int64), 0),
               values = unsqueeze(positions, 0);
  const Tensor passed = Tensor::empty(values.shape(), DType::Int64);
  launch(kernels::SearchSorted{
      .out = write(passed), .sorted = read(starts), .values = read(values), .right = true});
  return {flatten(passed) - 1, count};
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
  Tensor rows =
      flatten(embedding(input, weight, padding_idx, max_norm, norm_type, by_frequency, sparse), 0, -2);
  if (sample_weights) rows = rows * reshape(*sample_weights, {-1, 1});

  // Padding goes into one more bag, which is dropped.
  const OptionalIndex padding = wrap_padding(padding_idx, weight);
  const Tensor places =
      padding ? masked_fill(bags, map(MapOp::Equal, {flatten(input), *padding}), count) : bags;
  const auto without_padding = [count = count](const Tensor& all) { return narrow(all, 0, 0, count); };
  const Tensor sizes = without_padding(
      index_add(zeros({count + 1, 1}, DType::Int64), 0, places, full_like(unsqueeze(places, 1), 1)));
  const Tensor empty = zeros({count + 1, weight.size(1)}, weight.dtype());
  if (mode == "max") {
    constexpr double kLowest = -std::numeric_limits<double>::infinity();
    const Value peaks =
        "scatter_reduce"_op(empty + kLowest, 0, expand(unsqueeze(places, 1), rows.shape()), rows, "amax");
    return masked_fill(without_padding(peaks.tensor()), map(MapOp::Equal, {sizes, 0}), 0);
  }
  const Tensor sums = without_padding(index_add(empty, 0, places, rows));
  return mode == "sum" ? packed_copy(sums) : sums / clamp(sizes, 1, {});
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
                        "F.embedding_bag(i_6, w, torch.tensor([0, 4, 6]), mode='sum', "
                        "per_sample_weights=x_6, include_last_offset=True)"},
           .saves = "input",
           .drops_nan = kUnread},
      });
}

}  // namespace culprit::engine::ops
