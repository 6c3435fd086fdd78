#include "engine/ops/nn/dropout.h"

#include <cmath>

#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/creation.h"
#include "engine/ops/nn/families.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/launch.h"

namespace culprit::engine::ops {
namespace {

/// 1 with probability 1 - p, drawn once for each position along the first `axes` axes.
Tensor survivors(const Tensor& input, int axes, double p) {
  check_floating(input, "bernoulli");
  Dims shape = input.shape();
  std::fill(shape.begin() + std::min(axes, input.dim()), shape.end(), 1);
  return random(Distribution::Bernoulli, shape, input.dtype(), 1 - p);
}

/// Drops whole channels of images with `kRank` spatial axes.
template <int kRank>
Tensor drop_channels(const Tensor& input, double p, bool training, bool /*inplace*/) {
  check_dropout(p);
  if (kRank == 1 && input.dim() != 2 && input.dim() != 3) {
    refuse("dropout1d: Expected 2D or 3D input, but received a {}D input.", input.dim());
  }
  if (!training || p == 0) return input;
  if (input.dim() < 2) refuse("Feature dropout requires at least 2 dimensions in the input");
  // dropout2d takes any input to have a batch axis, for historical reasons.
  const bool batched = kRank == 2 || input.dim() == kRank + 2;
  return input * (survivors(input, batched ? 2 : 1, p) * (p == 1 ? 0 : 1 / (1 - p)));
}

/// Sets dropped elements to SELU's lower limit, then restores the mean and the variance.
template <int kAxes>
Tensor alpha_dropout(const Tensor& input, double p, bool training, bool /*inplace*/) {
  check_dropout(p);
  if (!training || p == 0) return input;
  if (p == 1) return input * 0;
  constexpr double kLimit = 1.7580993408473766;
  const double scale = 1 / std::sqrt((kLimit * kLimit * p + 1) * (1 - p));
  const Tensor kept = survivors(input, kAxes, p);
  return input * (kept * scale) + (kept + (p - 1)) * (kLimit * scale);
}

}  // namespace

void check_dropout(double p) {
  if (!(p >= 0 && p <= 1)) refuse("dropout probability has to be between 0 and 1, but got {}", p);
}

Tensor drop_values(const Tensor& input, double p, const kernels::RandomStream& stream) {
  Tensor result = Tensor::empty_like(input);
  launch(kernels::Dropout{.out = write(result), .in = read(input), .p = p, .stream = stream});
  return result;
}

Tensor dropout(const Tensor& input, double p) {
  check_dropout(p);
  if (p == 0) return input;
  check_floating(input, "fused_dropout");
  const kernels::RandomStream stream = next_stream();
  Tensor result = drop_values(input, p, stream);
  if (Tape tape{input}) {
    tape.save(Tensor::empty({0}, DType::Bool));  // Stands for PyTorch's mask, which a backward frees.
    tape.record(result, [p, stream](Backward& back) { back.give(0, drop_values(back.grad(), p, stream)); });
  }
  return result;
}

void declare_dropouts(OpList& ops) {
  const auto declare = [&](Native function, std::vector<std::string_view> examples) {
    ops.push_back({.function = std::move(function),
                   .spellings = kFunctional,
                   .examples = std::move(examples),
                   .saves = "its mask"});
  };
  declare({"dropout(input, p=0.5, training=True, inplace=False)",
           [](const Tensor& input, double p, bool training, bool /*inplace*/) {
             check_dropout(p);
             return dropout(input, training ? p : 0);
           }},
          {"F.dropout(x, 0.25)", "F.dropout(x, training=False)", "F.dropout(x.t() * 1, inplace=True)"});
  declare({"dropout1d(input, p=0.5, training=True, inplace=False)", drop_channels<1>},
          {"F.dropout1d(x_2x3x4)"});
  declare({"dropout2d(input, p=0.5, training=True, inplace=False)", drop_channels<2>},
          {"F.dropout2d(x_2x3x2x2)"});
  declare({"dropout3d(input, p=0.5, training=True, inplace=False)", drop_channels<3>},
          {"F.dropout3d(x_4x2x2x2)"});
  declare({"alpha_dropout(input, p=0.5, training=False, inplace=False)", alpha_dropout<kernels::kMaxRank>},
          {"F.alpha_dropout(x, training=True)"});
  declare({"feature_alpha_dropout(input, p=0.5, training=False, inplace=False)", alpha_dropout<2>},
          {"F.feature_alpha_dropout(x_2x3x4, training=True)"});
}

}  // namespace culprit::engine::ops
