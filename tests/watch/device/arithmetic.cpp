#include "arithmetic.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/tanh_backward.h>
#include <ATen/ops/zeros_like.h>

#include <map>
#include <set>

#include "costs.h"
#include "generator.h"
#include "host.h"

namespace sim {
namespace {

using torch::jit::Stack;

bool is_given(const c10::IValue& tensor) { return tensor.isTensor() && tensor.toTensor().defined(); }

at::Tensor with_bias(const c10::IValue& gates, const c10::IValue& bias) {
  return is_given(bias) ? gates.toTensor().add(bias.toTensor()) : gates.toTensor();
}

at::Tensor or_zeros(const c10::IValue& gradient, const at::Tensor& like) {
  return is_given(gradient) ? gradient.toTensor() : at::zeros_like(like);
}

at::Tensor bias_gradient(const at::Tensor& gates, const c10::IValue& has_bias) {
  return has_bias.toBool() ? gates.sum(0) : at::Tensor();
}

/// The CPU's takes no generator.
Stack dropout(const Stack& in) {
  const at::Tensor& input = in[0].toTensor();
  const double keep = in[2].toOptional<bool>().value_or(true) ? 1 - in[1].toDouble() : 1;
  const at::Tensor mask = at::empty_like(input, at::kBool).bernoulli_(keep, draw_host_generator({}));
  return {input.mul(mask).mul_(keep == 0 ? 0 : 1 / keep), mask};
}

Stack lstm_cell(const Stack& in) {
  const auto sums = with_bias(in[0], in[3]).add(with_bias(in[1], in[4])).chunk(4, 1);
  const at::Tensor input = sums[0].sigmoid(), forget = sums[1].sigmoid();
  const at::Tensor candidate = sums[2].tanh(), output = sums[3].sigmoid();
  const at::Tensor cell = forget.mul(in[2].toTensor()).addcmul(input, candidate);
  return {output.mul(cell.tanh()), cell, at::cat({input, forget, candidate, output}, 1)};
}

Stack lstm_cell_backward(const Stack& in) {
  const auto saved = in[4].toTensor().chunk(4, 1);
  const at::Tensor &input = saved[0], &forget = saved[1], &candidate = saved[2], &output = saved[3];
  const at::Tensor squashed = in[3].toTensor().tanh();
  const at::Tensor d_hidden = or_zeros(in[0], squashed);
  const at::Tensor d_cell = at::tanh_backward(d_hidden.mul(output), squashed).add(or_zeros(in[1], squashed));
  const at::Tensor d_gates = at::cat(
      {at::sigmoid_backward(d_cell.mul(candidate), input),
       at::sigmoid_backward(d_cell.mul(in[2].toTensor()), forget),
       at::tanh_backward(d_cell.mul(input), candidate), at::sigmoid_backward(d_hidden.mul(squashed), output)},
      1);
  return {d_gates, d_cell.mul(forget), bias_gradient(d_gates, in[5])};
}

Stack gru_cell(const Stack& in) {
  const auto x = with_bias(in[0], in[3]).chunk(3, 1), h = with_bias(in[1], in[4]).chunk(3, 1);
  const at::Tensor reset = x[0].add(h[0]).sigmoid(), update = x[1].add(h[1]).sigmoid();
  const at::Tensor candidate = x[2].addcmul(reset, h[2]).tanh(), old = in[2].toTensor();
  return {candidate.lerp(old, update), at::cat({reset, update, candidate, old, h[2]}, 1)};
}

Stack gru_cell_backward(const Stack& in) {
  const auto saved = in[1].toTensor().chunk(5, 1);
  const at::Tensor &reset = saved[0], &update = saved[1], &candidate = saved[2], &old = saved[3];
  const at::Tensor& d_hidden = in[0].toTensor();
  const at::Tensor d_candidate = at::tanh_backward(d_hidden.sub(d_hidden.mul(update)), candidate);
  const at::Tensor d_reset = at::sigmoid_backward(d_candidate.mul(saved[4]), reset);
  const at::Tensor d_update = at::sigmoid_backward(d_hidden.mul(old.sub(candidate)), update);
  const at::Tensor d_x = at::cat({d_reset, d_update, d_candidate}, 1);
  const at::Tensor d_h = at::cat({d_reset, d_update, d_candidate.mul(reset)}, 1);
  return {d_x, d_h, d_hidden.mul(update), bias_gradient(d_x, in[2]), bias_gradient(d_h, in[2])};
}

const std::map<std::string_view, Stack (*)(const Stack&)> kStandIns = {
    {"native_dropout", dropout},
    {"_thnn_fused_lstm_cell", lstm_cell},
    {"_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward},
    {"_thnn_fused_gru_cell", gru_cell},
    {"_thnn_fused_gru_cell_backward", gru_cell_backward},
};

const std::set<std::string_view> kProducts = {"mm", "addmm", "bmm", "convolution", "convolution_backward"};

/// The 16-bit type of a product's operands. Tensor cores add these up in float, which a CPU is far faster at
/// too.
std::optional<at::ScalarType> narrow_type(const c10::OperatorHandle& op, const Stack& arguments) {
  if (!kProducts.contains(name_of(op)) || op.schema().is_mutable()) return {};
  const std::vector<at::Tensor> operands = tensors_in(arguments);
  const at::ScalarType type = operands[0].scalar_type();
  const bool is_shared =
      std::ranges::all_of(operands, [&](auto& other) { return other.scalar_type() == type; });
  return is_shared && (type == at::kHalf || type == at::kBFloat16) ? std::optional(type) : std::nullopt;
}

void cast(Stack& values, at::ScalarType type) {
  for (c10::IValue& value : values)
    value = map_tensors(value, [&](const at::Tensor& t) { return t.to(type); });
}

}  // namespace

bool has_stand_in(std::string_view name) { return kStandIns.contains(name); }

Stack compute_on_host(const c10::OperatorHandle& op, Stack stack) {
  if (has_stand_in(name_of(op))) return kStandIns.at(name_of(op))(stack);
  if (const std::optional<int> place = op.schema().argumentIndexWithName("generator")) {
    stack[*place] = draw_host_generator(stack[*place].toOptional<at::Generator>());
  }
  const std::optional<at::ScalarType> narrow = narrow_type(op, stack);
  if (narrow) cast(stack, at::kFloat);
  op.callBoxed(stack);
  if (narrow) cast(stack, *narrow);
  return stack;
}

}  // namespace sim
