#include "engine/ops/nn/attention.h"

#include <cmath>
#include <limits>

#include "engine/autograd/tape.h"
#include "engine/ops/concat.h"
#include "engine/ops/creation.h"
#include "engine/ops/map.h"
#include "engine/ops/nn/dropout.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/context.h"
#include "engine/tensor/launch.h"

namespace culprit::engine::ops {
namespace {

Tensor swapped(const Tensor& matrices) { return transpose(matrices.detach(), -2, -1); }

/// A causal mask hides nearly half of the scores. Queries are taken this many at a time, to leave most of
/// those out.
constexpr std::int64_t kCausalBand = 256;

Tensor part_of(const Tensor& matrices, int axis, std::int64_t first, std::int64_t count) {
  if (count == matrices.size(axis)) return matrices;
  return matrices.alias(with_size(matrices.shape(), axis, count), matrices.strides(),
                        matrices.offset() + first * matrices.strides()[axis]);
}

/// Some of the queries, and the first keys, which are all that those can see.
struct QueryBand {
  std::int64_t first, queries, keys;
  kernels::RandomStream stream;

  Tensor own_rows(const Tensor& matrices) const {
    return part_of(matrices, matrices.dim() - 2, first, queries);
  }
  Tensor seen_rows(const Tensor& matrices) const { return part_of(matrices, matrices.dim() - 2, 0, keys); }
};

/// The last band comes first, and has all the keys.
std::vector<QueryBand> query_bands(std::int64_t queries, std::int64_t keys, bool is_causal, double p) {
  std::vector<QueryBand> bands;
  std::int64_t end = queries;
  do {
    const std::int64_t first = is_causal && end > kCausalBand ? (end - 1) / kCausalBand * kCausalBand : 0;
    bands.push_back({first, end - first, bands.empty() ? keys : std::min(keys, end),
                     p > 0 ? next_stream() : kernels::RandomStream()});
    end = first;
  } while (end > 0);
  return bands;
}

/// out = alpha * a @ b, or with `adds` out += that.
void multiply_into(const Tensor& out, const Tensor& a, const Tensor& b, double alpha = 1, bool adds = false) {
  const kernels::Array result = adds ? update(out) : write(out);
  launch(kernels::MatMul{
      .out = result, .a = read(a), .b = read(b), .addend = adds ? result : kernels::Array(), .alpha = alpha});
}

/// alpha * a @ b + addend, in float32 even for halves, as a GPU's fused kernels keep their scores.
Tensor wide_product(const Tensor& a, const Tensor& b, double alpha = 1, const Tensor& addend = {}) {
  Tensor out = Tensor::empty(with_size(a.shape(), a.dim() - 1, b.size(-1)), widened(a.dtype()));
  launch(
      kernels::MatMul{.out = write(out), .a = read(a), .b = read(b), .addend = read(addend), .alpha = alpha});
  return out;
}

struct AttentionOptions {
  double scale, p;
  bool is_causal;
  bool packs_heads;  ///< Work on row-major copies, so that each product is one batch for cuBLAS.

  Tensor packed(const Tensor& heads) const { return packs_heads ? row_major(heads) : heads; }
};

struct SavedBand {
  QueryBand band;
  Saved weights, kept;
};

void give_attention_gradients(Backward& back, const Tensor& queries, const Tensor& keys, const Tensor& values,
                              const std::vector<SavedBand>& bands, const AttentionOptions& options) {
  const Tensor grad = options.packed(back.grad());
  // With its axes in the operand's order, so that heads cut from one row go back into one.
  const auto empty_gradient = [&](int input, const Tensor& operand) {
    return back.needs(input) ? Tensor::empty_like(operand) : Tensor();
  };
  const Tensor grads[] = {empty_gradient(0, queries), empty_gradient(1, keys), empty_gradient(2, values)};
  for (const auto& [band, weights, kept] : bands) {
    const bool adds = &band != &bands.front().band;
    if (grads[2]) multiply_into(band.seen_rows(grads[2]), swapped(back[kept]), band.own_rows(grad), 1, adds);
    if (!grads[0] && !grads[1] && !back.needs(3)) continue;
    Tensor grad_weights = wide_product(band.own_rows(grad), swapped(band.seen_rows(values)));
    if (options.p > 0) grad_weights = drop_values(grad_weights, options.p, band.stream);
    const Tensor grad_scores = Tensor::empty_like(back[weights]);
    launch(kernels::SoftmaxBackward{write(grad_scores), read(grad_weights), read(back[weights]),
                                    grad.dim() - 1});
    if (grads[0]) multiply_into(band.own_rows(grads[0]), grad_scores, band.seen_rows(keys), options.scale);
    if (grads[1])
      multiply_into(band.seen_rows(grads[1]), swapped(grad_scores), band.own_rows(queries), options.scale,
                    adds);
    if (back.needs(3))
      back.give(3, grad_scores);  // Such a mask is not the causal one, so this is the only band.
  }
  for (int input = 0; input < 3; ++input) {
    if (grads[input]) back.give(input, grads[input]);
  }
}

/// The operands have the same leading axes, and `mask` is additive.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
              const AttentionOptions& options) {
  const Tensor queries = options.packed(query), keys = options.packed(key), values = options.packed(value);
  const int keys_axis = query.dim() - 1;
  const Dims shape = with_size(query.shape(), keys_axis, value.size(-1));
  Tensor result = shape == query.shape() ? Tensor::empty_like(queries) : Tensor::empty(shape, query.dtype());
  Tape tape{query, key, value, mask};
  std::vector<SavedBand> saved;
  for (const QueryBand& band : query_bands(query.size(-2), key.size(-2), options.is_causal, options.p)) {
    const Tensor scores =
        wide_product(band.own_rows(queries), swapped(band.seen_rows(keys)), options.scale,
                     options.is_causal ? part_of(band.own_rows(mask), 1, 0, band.keys) : mask);
    const Tensor weights =
        scores.dtype() == query.dtype() ? scores : Tensor::empty_like(scores, query.dtype());
    launch(kernels::Softmax{
        .out = write(weights), .in = read(scores), .axis = keys_axis, .zero_masked_rows = true});
    const Tensor kept = options.p > 0 ? drop_values(weights, options.p, band.stream) : weights;
    multiply_into(band.own_rows(result), kept, band.seen_rows(values));
    if (tape) saved.push_back({band, tape.save(weights), tape.save(kept)});
  }
  if (!queries.is(query) && shape == query.shape()) {
    const Tensor by_head = std::exchange(result, Tensor::empty_like(query));
    copy_values(result, by_head);
  }
  if (tape) {
    const Saved q = tape.save(queries), k = tape.save(keys), v = tape.save(values);
    tape.record(result, [=](Backward& back) {
      give_attention_gradients(back, back[q], back[k], back[v], saved, options);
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
  // A GPU fuses only this case. In the others it scales copies of the query and the key, and saves those.
  const bool fused = query.dim() == 4 && query.dtype() != DType::Float64;
  // There halves stay halves, for its tensor cores.
  const bool fused_on_gpu = fused && !context().backend->is_host();
  const auto prepared = [&](const Tensor& matrices) {
    const Tensor wide = fused_on_gpu ? matrices : cast(matrices, widened(matrices.dtype()));
    return leading(wide) == batch ? wide : expand(wide, batch_of(wide.size(-2), wide.size(-1)));
  };
  const Tensor mask =
      score_mask(given_mask, is_causal, batch_of(query.size(-2), key.size(-2)), query.dtype());
  const Tensor result =
      cast(attend(prepared(fused ? query : clone(query)), prepared(fused ? key : clone(key)), prepared(value),
                  mask, {scale.value_or(1 / std::sqrt(query.size(-1))), p, is_causal, fused_on_gpu}),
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
