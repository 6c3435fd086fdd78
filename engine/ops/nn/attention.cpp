#include "engine/ops/nn/attention.h"

#include <cmath>
#include <limits>

#include "engine/autograd/tape.h"
#include "engine/ops/concat.h"
#include "engine/ops/creation.h"
#include "engine/ops/map.h"
#include "engine/ops/matmul.h"
#include "engine/ops/nn/dropout.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/tensor/launch.h"

namespace culprit::engine::ops {
namespace {

Tensor swapped(const Tensor& matrices) { return transpose(matrices.detach(), -2, -1); }

/// alpha * a @ b, with its axes in `model`'s order, so that heads cut from one row go back into one.
Tensor product_like(const Tensor& model, const Tensor& a, const Tensor& b, double alpha = 1) {
  const Dims shape = with_size(a.shape(), a.dim() - 1, b.size(-1));
  Tensor out =
      model.shape() == shape ? Tensor::empty_like(model, a.dtype()) : Tensor::empty(shape, a.dtype());
  launch(kernels::MatMul{.out = write(out), .a = read(a), .b = read(b), .alpha = alpha});
  return out;
}

/// The operands have the same leading axes, and `mask` is additive.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask, double scale,
              double p) {
  const int keys_axis = query.dim() - 1;
  const Tensor weights = matrix_product(query, swapped(key), scale, mask);
  launch(kernels::Softmax{
      .out = write(weights), .in = read(weights), .axis = keys_axis, .zero_masked_rows = true});
  const kernels::RandomStream stream = p > 0 ? next_stream() : kernels::RandomStream();
  const Tensor kept = p > 0 ? drop_values(weights, p, stream) : weights;
  Tensor result = product_like(query, kept, value);

  if (Tape tape{query, key, value, mask}) {
    const Saved q = tape.save(query), k = tape.save(key), v = tape.save(value);
    const Saved saved_weights = tape.save(weights), saved_kept = tape.save(kept);
    tape.record(result, [=](Backward& back) {
      if (back.needs(2)) back.give(2, product_like(back[v], swapped(back[saved_kept]), back.grad()));
      if (!back.needs(0) && !back.needs(1) && !back.needs(3)) return;
      Tensor grad_weights = matrix_product(back.grad(), swapped(back[v]));
      if (p > 0) grad_weights = drop_values(grad_weights, p, stream);
      const Tensor grad_scores = Tensor::empty_like(grad_weights);
      launch(kernels::SoftmaxBackward{write(grad_scores), read(grad_weights), read(back[saved_weights]),
                                      keys_axis});
      if (back.needs(0)) back.give(0, product_like(back[q], grad_scores, back[k], scale));
      if (back.needs(1)) back.give(1, product_like(back[k], swapped(grad_scores), back[q], scale));
      if (back.needs(3)) back.give(3, grad_scores);
    });
  }
  return result;
}

void check_attention(const Tensor& query, const Tensor& key, const Tensor& value) {
  if (query.dtype() != key.dtype() || query.dtype() != value.dtype()) {
    refuse(
        "Expected query, key, and value to have the same dtype, but got query.dtype: {} key.dtype: {} and "
        "value.dtype: {} instead.",
        query.dtype(), key.dtype(), value.dtype());
  }
  check_floating(query, "scaled_dot_product_attention");
  if (std::min({query.dim(), key.dim(), value.dim()}) < 2 || query.size(-1) != key.size(-1) ||
      key.size(-2) != value.size(-2)) {
    refuse(
        "Expected query, key and value of sizes [..., L, E], [..., S, E] and [..., S, Ev], but got {}, {} "
        "and {}",
        query.shape(), key.shape(), value.shape());
  }
}

Tensor score_mask(const OptionalTensor& given, bool is_causal, const Dims& scores, DType dtype) {
  if (is_causal && given) refuse("Explicit attn_mask should not be set when is_causal=True");
  if (is_causal) return causal_mask(scores[scores.size() - 2], scores.back(), widened(dtype));
  if (!given) return {};
  check_expands_to(given->shape(), scores);
  if (given->dtype() == DType::Bool) return additive_mask(map(MapOp::LogicalNot, {*given}), widened(dtype));
  if (given->dtype() != dtype && given->dtype() != DType::Float32) {
    refuse(
        "Expected attn_mask dtype to be bool or float or to match query dtype, but got attn_mask.dtype: {} "
        "and query.dtype: {} instead.",
        given->dtype(), dtype);
  }
  return cast(*given, widened(dtype));
}

/// Repeats each head of keys or values for the group of query heads that shares it.
Tensor share_heads(const Tensor& shared, const Tensor& query) {
  if (std::min(shared.dim(), query.dim()) < 3 || shared.size(-3) == 0 ||
      query.size(-3) % shared.size(-3) != 0) {
    refuse("Number of heads in key and value must divide the number of heads in query");
  }
  return repeat_each(shared, query.size(-3) / shared.size(-3), -3);
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& all_keys, const Tensor& all_values,
                                    const OptionalTensor& given_mask, double p, bool is_causal,
                                    std::optional<double> scale, bool grouped) {
  check_attention(query, all_keys, all_values);
  check_dropout(p);
  const Tensor key = grouped ? share_heads(all_keys, query) : all_keys;
  const Tensor value = grouped ? share_heads(all_values, query) : all_values;
  const auto leading = [](const Tensor& matrices) {
    return Dims(matrices.shape().begin(), matrices.shape().end() - 2);
  };
  const Dims batch = broadcast_shapes(leading(query), broadcast_shapes(leading(key), leading(value)));
  const auto batch_of = [&](std::int64_t rows, std::int64_t columns) {
    Dims shape = batch;
    shape.push_back(rows);
    shape.push_back(columns);
    return shape;
  };
  // Scores of half inputs are kept in float32, as a GPU's fused kernels keep them.
  const auto prepared = [&](const Tensor& matrices) {
    const Tensor wide = cast(matrices, widened(matrices.dtype()));
    return leading(wide) == batch ? wide : expand(wide, batch_of(wide.size(-2), wide.size(-1)));
  };
  const Tensor mask =
      score_mask(given_mask, is_causal, batch_of(query.size(-2), key.size(-2)), query.dtype());

  // A GPU fuses only this case. In the others it scales copies of the query and the key, and saves those.
  const bool fused = query.dim() == 4 && query.dtype() != DType::Float64;
  const Tensor result =
      cast(attend(prepared(fused ? query : clone(query)), prepared(fused ? key : clone(key)), prepared(value),
                  mask, scale.value_or(1 / std::sqrt(query.size(-1))), p),
           query.dtype());
  return fused ? also_saving(result, {query, all_keys, all_values, mask, result}) : result;
}

}  // namespace

Tensor additive_mask(const Tensor& blocked, DType dtype) {
  return map(MapOp::Where, {blocked, -std::numeric_limits<double>::infinity(), 0}, {.dtype = dtype});
}

Tensor causal_mask(std::int64_t queries, std::int64_t keys, DType dtype) {
  return additive_mask(map(MapOp::Greater, {arange(keys), unsqueeze(arange(queries), 1)}), dtype);
}

void declare_attention(OpList& ops) {
  ops.push_back(
      {.function = {"scaled_dot_product_attention(query, key, value, attn_mask=None, dropout_p=0.0, "
                    "is_causal=False, scale=None, enable_gqa=False)",
                    scaled_dot_product_attention},
       .spellings = kFunctional,
       .examples =
           {"F.scaled_dot_product_attention(x_2x2x3x4, y_2x2x5x4, z_2x2x5x2)",
            "F.scaled_dot_product_attention(x_1x3x2x4.transpose(1, 2), y_1x2x3x4, z_1x2x3x4, is_causal=True)",
            "F.scaled_dot_product_attention(x_2x3x4, y_5x4, z_5x4, w_3x5, scale=0.3)",
            "F.scaled_dot_product_attention(x, y, z, torch.ones(3, 3).triu(1) > 0)",
            "F.scaled_dot_product_attention(x_1x4x2x2, y_1x2x3x2, z_1x2x3x2, enable_gqa=True)",
            "F.scaled_dot_product_attention(x, y, z, dropout_p=0.25)"},
       .saves = "query, key, value, attn_mask, result",
       .autocast = Autocast::Half});
}

}  // namespace culprit::engine::ops
