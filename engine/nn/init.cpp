#include "engine/nn/init.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "engine/autograd/in_place.h"
#include "engine/nn/layer.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/creation.h"
#include "engine/ops/map.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/ops/where.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"

namespace culprit::engine {
namespace {

using ops::Distribution;
using ops::MapOp;

void assign(const Tensor& tensor, const Tensor& values) {
  const NoGrad no_grad;
  overwrite(tensor, values);
}

void draw(const Value& tensor, Distribution distribution, double a, double b) {
  if (tensor.is_none()) return;
  ops::check_floating(tensor.tensor(), "nn.init");
  assign(tensor.tensor(), ops::random(distribution, tensor.tensor().shape(), tensor.tensor().dtype(), a, b));
}

/// The product of the sizes but one, of the first two axes.
std::int64_t fan_without(const Tensor& weight, int axis) {
  if (weight.dim() < 2)
    refuse("Fan in and fan out can not be computed for tensor with fewer than 2 dimensions");
  return ops::with_size(weight.shape(), axis, 1).product();
}

double xavier_deviation(const Tensor& weight, double gain) {
  return gain * std::sqrt(2.0 / (fan_without(weight, 0) + fan_without(weight, 1)));
}

double calculate_gain(const std::string& nonlinearity, std::optional<double> slope) {
  if (nonlinearity == "linear" || nonlinearity == "sigmoid" || nonlinearity.starts_with("conv")) return 1;
  if (nonlinearity == "tanh") return 5.0 / 3;
  if (nonlinearity == "selu") return 0.75;
  if (nonlinearity == "relu") return std::numbers::sqrt2;
  if (nonlinearity != "leaky_relu") refuse("Unsupported nonlinearity {}", nonlinearity);
  return std::sqrt(2 / (1 + std::pow(slope.value_or(0.01), 2)));
}

template <bool kUniform>
Tensor kaiming(const Tensor& weight, double slope, const std::string& mode, const std::string& nonlinearity) {
  if (mode != "fan_in" && mode != "fan_out")
    refuse("Mode {} not supported, please use one of ['fan_in', 'fan_out']", mode);
  const double deviation =
      calculate_gain(nonlinearity, slope) / std::sqrt(fan_without(weight, mode == "fan_in" ? 0 : 1));
  if (kUniform) {
    init::uniform(weight, -std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation);
  } else {
    init::normal(weight, 0, deviation);
  }
  return weight;
}

/// Inverts the normal distribution's CDF on a uniform draw between its values at the bounds.
Tensor truncated_normal(const Tensor& tensor, double mean, double deviation, double low, double high) {
  const double spread = deviation * std::numbers::sqrt2;
  const Tensor levels = ops::random(Distribution::Uniform, tensor.shape(), DType::Float64,
                                    std::erf((low - mean) / spread), std::erf((high - mean) / spread));
  assign(tensor, ops::clamp(ops::map(MapOp::Erfinv, {levels}) * spread + mean, low, high));
  return tensor;
}

/// Gram-Schmidt on the rows of a matrix that has no more rows than columns.
void orthonormalize(std::vector<double>& matrix, std::int64_t width) {
  for (auto row = matrix.begin(); row != matrix.end(); row += width) {
    for (auto earlier = matrix.begin(); earlier != row; earlier += width) {
      const double overlap = std::inner_product(row, row + width, earlier, 0.0);
      std::transform(row, row + width, earlier, row,
                     [=](double own, double other) { return own - overlap * other; });
    }
    const double length = std::sqrt(std::inner_product(row, row + width, row, 0.0));
    std::transform(row, row + width, row, [=](double own) { return own / length; });
  }
}

Tensor orthogonal(const Tensor& tensor, double gain) {
  if (tensor.dim() < 2) refuse("Only tensors with 2 or more dimensions are supported");
  const std::int64_t rows = tensor.size(0), columns = fan_without(tensor, 0);
  const Dims wide{std::min(rows, columns), std::max(rows, columns)};
  Tensor basis = ops::random(Distribution::Normal, wide, DType::Float64);
  if (basis.buffer().known) {
    std::vector<double> values = basis.values();
    orthonormalize(values, wide[1]);
    basis = Tensor::from_values(values, wide, DType::Float64);
  }
  assign(tensor, ops::reshape(rows > columns ? ops::transpose(basis, 0, 1) : basis, tensor.shape()) * gain);
  return tensor;
}

Tensor eye(const Tensor& tensor) {
  if (tensor.dim() != 2) refuse("Only tensors with 2 dimensions are supported");
  assign(tensor, ops::map(MapOp::Equal,
                          {ops::unsqueeze(ops::arange(tensor.size(0)), 1), ops::arange(tensor.size(1))}));
  return tensor;
}

// These return the tensor, as the functions of `nn.init` do.
template <void (*kInitialize)(const Value&, double)>
Tensor with_number(const Tensor& tensor, double number) {
  kInitialize(tensor, number);
  return tensor;
}

template <void (*kInitialize)(const Value&, double, double)>
Tensor with_numbers(const Tensor& tensor, double first, double second) {
  kInitialize(tensor, first, second);
  return tensor;
}

}  // namespace

void init::constant(const Value& tensor, double value) {
  if (!tensor.is_none()) assign(tensor.tensor(), Tensor::full({}, value, tensor.tensor().dtype()));
}

void init::uniform(const Value& tensor, double low, double high) {
  if (low > high)
    refuse("uniform_ expects to return a [from, to) range, but found from={} > to={}", low, high);
  draw(tensor, Distribution::Uniform, low, high);
}

void init::normal(const Value& tensor, double mean, double deviation) {
  if (deviation < 0) refuse("normal expects std >= 0.0, but found std {}", deviation);
  draw(tensor, Distribution::Normal, mean, deviation);
}

void init::xavier_uniform(const Value& tensor, double gain) {
  if (tensor.is_none()) return;
  const double bound = std::numbers::sqrt3 * xavier_deviation(tensor.tensor(), gain);
  uniform(tensor, -bound, bound);
}

void init::xavier_normal(const Value& tensor, double gain) {
  if (!tensor.is_none()) normal(tensor, 0, xavier_deviation(tensor.tensor(), gain));
}

void init::within_fan(const Value& tensor, std::int64_t fan) {
  const double bound = fan > 0 ? 1 / std::sqrt(fan) : 0;
  uniform(tensor, -bound, bound);
}

std::int64_t init::fan_in(const Tensor& weight) { return fan_without(weight, 0); }

void add_initializers(Namespace& nn) {
  for (const Native& function : std::initializer_list<Native>{
           {"calculate_gain(nonlinearity, param=None)", calculate_gain},
           {"constant_(tensor, val)", with_number<init::constant>},
           {"zeros_(tensor)", [](const Tensor& tensor) { return with_number<init::constant>(tensor, 0.0); }},
           {"ones_(tensor)", [](const Tensor& tensor) { return with_number<init::constant>(tensor, 1.0); }},
           {"eye_(tensor)", eye},
           {"uniform_(tensor, a=0.0, b=1.0)", with_numbers<init::uniform>},
           {"normal_(tensor, mean=0.0, std=1.0)", with_numbers<init::normal>},
           {"trunc_normal_(tensor, mean=0.0, std=1.0, a=-2.0, b=2.0)", truncated_normal},
           {"xavier_uniform_(tensor, gain=1.0, ...)", with_number<init::xavier_uniform>},
           {"xavier_normal_(tensor, gain=1.0, ...)", with_number<init::xavier_normal>},
           {"kaiming_uniform_(tensor, a=0, mode='fan_in', nonlinearity='leaky_relu')", kaiming<true>},
           {"kaiming_normal_(tensor, a=0, mode='fan_in', nonlinearity='leaky_relu')", kaiming<false>},
           {"orthogonal_(tensor, gain=1, ...)", orthogonal},
       }) {
    nn.at("init").add(function);
    // Older code leaves the underscore out.
    const std::string_view name = function.signature().name();
    if (name.ends_with('_'))
      nn.at("init").add(name.substr(0, name.size() - 1), *nn.at("init").attribute(name));
  }
}

}  // namespace culprit::engine
