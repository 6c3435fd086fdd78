// Stacked RNNs run one layer at a time, with our own dropout between, so that every device draws the same
// masks.
#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/concat.h"
#include "engine/ops/dtypes.h"
#include "engine/ops/nn/dropout.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/views.h"
#include "engine/tensor/context.h"
#include "engine/tensor/launch.h"
#include "engine/tensor/observer.h"
#include "engine/values/containers.h"

namespace culprit::engine::ops {
namespace {

using kernels::RnnCell;

/// One layer's operands, or their gradients: the input, the first h and c as [directions, batch, hidden], and
/// then four weights for each direction. Those that a layer lacks are undefined.
using Operands = std::vector<Tensor>;
enum Slot : std::uint8_t { kInput, kFirstH, kFirstC, kWeightIh, kWeightHh, kBiasIh, kBiasHh };
constexpr int kWeightsEach = 4;

int directions_of(const Operands& all) { return static_cast<int>(all.size() - kWeightIh) / kWeightsEach; }

Tensor state_of(const Tensor& states, int direction) {
  return states ? select(states.detach(), 0, direction) : states;
}

/// One direction's share of a layer's output.
Tensor half_of(const Tensor& out, int direction, std::int64_t hidden) {
  return out ? narrow(out.detach(), 2, direction * hidden, hidden) : out;
}

/// One direction's operands, in the order of Slot.
Operands direction_of(const Operands& all, int direction) {
  Operands own{all[kInput], state_of(all[kFirstH], direction), state_of(all[kFirstC], direction)};
  const auto weights = all.begin() + kWeightIh + direction * kWeightsEach;
  own.insert(own.end(), weights, weights + kWeightsEach);
  return own;
}

kernels::RnnLayer describe(RnnCell cell, const Operands& own, const Tensor& lengths, int direction,
                           kernels::Array (*access)(const Tensor&) = read) {
  return {cell,
          access(own[kInput]),
          access(own[kFirstH]),
          access(own[kFirstC]),
          access(own[kWeightIh]),
          access(own[kWeightHh]),
          access(own[kBiasIh]),
          access(own[kBiasHh]),
          access(lengths),
          direction == 1};
}

void give_gradients(Backward& back, RnnCell cell, const Operands& all, const Tensor& lengths,
                    const Tensor& out, const std::vector<Tensor>& reserves) {
  Operands grads(all.size());
  for (int slot = 0; slot < all.size(); ++slot) {
    if (back.needs(slot)) grads[slot] = Tensor::empty(all[slot].shape(), all[slot].dtype());
  }
  const std::int64_t hidden = all[kWeightHh].size(1);
  for (int direction = 0; direction < reserves.size(); ++direction) {
    const Operands own = direction_of(all, direction);
    Operands into = direction_of(grads, direction);
    const bool adds = direction > 0 && back.needs(kInput);
    if (adds) into[kInput] = Tensor::empty_like(grads[kInput]);
    const Tensor own_out = half_of(out, direction, hidden),
                 grad_out = half_of(back.grad(0), direction, hidden);
    const Tensor grad_h = state_of(back.grad(1), direction);
    const Tensor grad_c = cell == RnnCell::Lstm ? state_of(back.grad(2), direction) : Tensor();
    launch(kernels::RnnBackward{
        write(into[kInput]), write(into[kFirstH]), write(into[kFirstC]), write(into[kWeightIh]),
        write(into[kWeightHh]), write(into[kBiasIh]), write(into[kBiasHh]), read(grad_out), read(grad_h),
        read(grad_c), read(own_out), read(reserves[direction]), describe(cell, own, lengths, direction)});
    if (adds) grads[kInput] = grads[kInput] + into[kInput];
  }
  for (int slot = 0; slot < all.size(); ++slot) {
    if (grads[slot]) back.give(slot, grads[slot]);
  }
}

/// Returns the output, the last h and, for an LSTM, the last c. Like cuDNN it saves all operands and the
/// output.
std::vector<Tensor> run_layer(RnnCell cell, const Operands& all, const Tensor& lengths = {}) {
  const int directions = directions_of(all);
  const Tensor& input = all[kInput];
  const std::int64_t batch = input.size(1), hidden = all[kWeightHh].size(1);
  std::vector<Tensor> results{Tensor::empty({input.size(0), batch, directions * hidden}, input.dtype())},
      reserves;
  while (results.size() < (cell == RnnCell::Lstm ? 3 : 2))
    results.push_back(Tensor::empty({directions, batch, hidden}, input.dtype()));

  for (int direction = 0; direction < directions; ++direction) {
    const Operands own = direction_of(all, direction);
    const std::size_t bytes =
        context().shapes_only
            ? 0
            : context().backend->reserve_bytes(describe(cell, own, lengths, direction, physical_array));
    reserves.push_back(Tensor::empty({static_cast<std::int64_t>(bytes)}, DType::UInt8));
    const Tensor out = half_of(results[0], direction, hidden), last_h = state_of(results[1], direction);
    const Tensor last_c = cell == RnnCell::Lstm ? state_of(results[2], direction) : Tensor();
    launch(kernels::Rnn{write(out), write(last_h), write(last_c), write(reserves.back()),
                        describe(cell, own, lengths, direction)});
  }

  if (Tape tape{std::span(all)}) {
    const auto save_all = [&](const std::vector<Tensor>& tensors) {
      std::vector<Saved> handles;
      handles.reserve(tensors.size());
      for (const Tensor& tensor : tensors) handles.push_back(tape.save(tensor));
      return handles;
    };
    const std::vector<Saved> operands = save_all(all), workspaces = save_all(reserves);
    const Saved saved_lengths = tape.save(lengths), out = tape.save(results[0]);
    tape.record(results, [=](Backward& back) {
      const auto load = [&](const std::vector<Saved>& handles) {
        std::vector<Tensor> tensors;
        tensors.reserve(handles.size());
        for (const Saved handle : handles) tensors.push_back(back[handle]);
        return tensors;
      };
      give_gradients(back, cell, load(operands), back[saved_lengths], back[out], load(workspaces));
    });
  }
  return results;
}

void check_layer(RnnCell cell, const Operands& all) {
  const Tensor& input = all[kInput];
  check_floating(input, "rnn");
  for (const Tensor& operand : all) {
    if (!operand || operand.dtype() == input.dtype()) continue;
    refuse(
        "Input and parameter or hidden tensors are not the same dtype, found input tensor with {} and "
        "another with {}",
        scalar_name(input.dtype()), scalar_name(operand.dtype()));
  }
  if (all[kWeightIh].dim() != 2 || all[kWeightHh].dim() != 2) refuse("an RNN's weights must be 2-D");
  const std::int64_t features = input.size(2), hidden = all[kWeightHh].size(1),
                     gates = gate_count(cell) * hidden;
  if (features != all[kWeightIh].size(1)) {
    refuse_misfit("input_size", features,
                  fmt::format("input.size(-1) must be equal to input_size. Expected {}, got {}",
                              all[kWeightIh].size(1), features));
  }
  const Dims shapes[kWeightsEach] = {{gates, features}, {gates, hidden}, {gates}, {gates}};
  for (int slot = kWeightIh; slot < all.size(); ++slot) {
    const Dims& expected = shapes[(slot - kWeightIh) % kWeightsEach];
    if (all[slot] && all[slot].shape() != expected)
      refuse("Expected an RNN weight of size {}, got {}", expected, all[slot].shape());
  }
  if (input.size(0) == 0) refuse("Expected sequence length to be larger than 0 in RNN");
}

/// h and c, each undefined if it is zeros or absent.
std::array<Tensor, 2> first_states(RnnCell cell, const Value& given, const Dims& expected) {
  if (given.is_none()) return {};
  const std::vector<Value> states = cell == RnnCell::Lstm ? given.elements() : std::vector{given};
  if (cell == RnnCell::Lstm && states.size() != 2) refuse("lstm expects two hidden states");
  std::array<Tensor, 2> tensors;
  for (int i = 0; i < states.size(); ++i) {
    tensors[i] = states[i].tensor();
    if (tensors[i].shape() == expected) continue;
    refuse("Expected hidden{} size {}, got {}", cell == RnnCell::Lstm ? fmt::format("[{}]", i) : "", expected,
           tensors[i].shape());
  }
  return tensors;
}

struct Stack {
  RnnCell cell;
  int layers, directions;
  bool has_biases;
  double dropout;
  Tensor lengths;
};

/// The input is [steps, batch, features].
std::vector<Tensor> run_stack(const Stack& stack, Tensor input, const Value& states,
                              const std::vector<Tensor>& weights) {
  const std::size_t each = stack.has_biases ? kWeightsEach : 2;
  if (stack.layers < 1 || weights.size() != each * stack.layers * stack.directions || weights[1].dim() != 2) {
    refuse("got an incorrect number of RNN parameters");
  }
  const auto first =
      first_states(stack.cell, states, {stack.layers * stack.directions, input.size(1), weights[1].size(1)});
  std::vector<Tensor> last_h, last_c;
  auto next_weights = weights.begin();
  for (int layer = 0; layer < stack.layers; ++layer) {
    Operands all{layer == 0 ? input : dropout(input, stack.dropout)};
    for (const Tensor& state : first)
      all.push_back(state ? narrow(state, 0, layer * stack.directions, stack.directions) : state);
    for (int direction = 0; direction < stack.directions; ++direction, next_weights += each) {
      all.insert(all.end(), next_weights, next_weights + each);
      all.resize(all.size() + kWeightsEach - each);
    }
    check_layer(stack.cell, all);
    const std::vector<Tensor> results = run_layer(stack.cell, all, stack.lengths);
    input = results[0];
    last_h.push_back(results[1]);
    if (stack.cell == RnnCell::Lstm) last_c.push_back(results[2]);
  }
  // Without cuDNN, PyTorch stacks the steps into a new tensor, which no gradient reads.
  std::vector<Tensor> results{context().modes.cudnn ? input : clone(input), cat(last_h)};
  if (!last_c.empty()) results.push_back(cat(last_c));
  return results;
}

template <RnnCell kCell>
Value recur(const Tensor& input, const Value& states, const std::vector<Tensor>& weights, bool has_biases,
            std::int64_t layers, double p, bool train, bool bidirectional, bool batch_first,
            const OptionalTensor& lengths) {
  if (input.dim() != 3) refuse("input must have 3 dimensions, got {}", input.dim());
  const Tensor steps = batch_first ? transpose(input, 0, 1) : input;
  if (lengths) {
    check_dtype(*lengths, DType::Int64);
    if (lengths->shape() != Dims{steps.size(1)})
      refuse("Expected one length for each of {} sequences", steps.size(1));
    check_range(*lengths, {Range::Kind::Index, 1, static_cast<double>(steps.size(0))});
  }
  const Stack stack{kCell,         static_cast<int>(layers), bidirectional ? 2 : 1, has_biases,
                    train ? p : 0, or_undefined(lengths)};
  std::vector<Tensor> results = run_stack(stack, steps, states, weights);
  if (batch_first) results[0] = transpose(results[0], 0, 1);
  return results;
}

/// A cell is a layer that runs for one step.
Value step_once(RnnCell cell, const Tensor& input, const Value& states, const Operands& weights) {
  if (input.dim() != 1 && input.dim() != 2)
    refuse("Expected input to be 1D or 2D, got {}D instead", input.dim());
  if (weights[1].dim() != 2) refuse("an RNN's weights must be 2-D");
  if (!weights[2] != !weights[3]) refuse("a cell takes both biases or neither");
  const Dims shape = input.dim() == 1 ? Dims{weights[1].size(1)} : Dims{input.size(0), weights[1].size(1)};
  const auto one_step = [](const Tensor& rows) {
    return rows ? unsqueeze(rows.dim() == 1 ? unsqueeze(rows, 0) : rows, 0) : rows;
  };
  const auto first = first_states(cell, states, shape);
  Operands all{one_step(input), one_step(first[0]), one_step(first[1])};
  all.insert(all.end(), weights.begin(), weights.end());
  check_layer(cell, all);

  const std::vector<Tensor> results = run_layer(cell, all);
  const Tensor h = clone(view(results[1], shape));
  if (cell == RnnCell::Gru) return h;
  if (cell != RnnCell::Lstm) return also_saving(h, {h});
  const Tensor c = clone(view(results[2], shape));
  return make_tuple({also_saving(h, {c}), also_saving(c, {c})});
}

template <RnnCell kCell>
Value cell_step(const Tensor& input, const Value& states, const Tensor& weight_ih, const Tensor& weight_hh,
                const OptionalTensor& bias_ih, const OptionalTensor& bias_hh) {
  return step_once(kCell, input, states,
                   {weight_ih, weight_hh, or_undefined(bias_ih), or_undefined(bias_hh)});
}

}  // namespace

void declare_recurrent(OpList& ops) {
  std::string_view saves = "input, hx, params, output";
  const auto declare = [&](Native function, std::vector<std::string_view> examples) {
    ops.push_back({.function = std::move(function),
                   .spellings = kTorch,
                   .examples = std::move(examples),
                   .saves = saves,
                   .autocast = Autocast::Half});
  };
  // `lengths` and `module` are for the layers: they stand for a packed input, and name who is running.
  declare(
      {"lstm(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first, "
       "lengths=None)",
       recur<RnnCell::Lstm>},
      {"torch.lstm(x_3x2x3, (y_1x2x2, z_1x2x2), [w_8x3, w_8x2, b_8, z_8], True, 1, 0.0, True, False, False)",
       "torch.lstm(x_2x3x3, (y_4x2x2, z_4x2x2), [w_8x3, w_8x2, y_8x3, y_8x2, w_8x4, z_8x2, y_8x4, x_8x2], "
       "False, 2, 0.0, True, True, True)"});
  declare({"gru(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first, "
           "lengths=None)",
           recur<RnnCell::Gru>},
          {"torch.gru(x_3x2x3, y_2x2x2, [w_6x3, w_6x2, b_6, z_6, y_6x3, y_6x2, y_6, x_6], True, 1, 0.0, "
           "True, True, False)",
           "torch.gru(x_3x2x2, y_2x2x2, [w_6x2, x_6x2, y_6x2, z_6x2], False, 2, 0.5, True, False, False)"});
  declare({"rnn_tanh(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first, "
           "lengths=None)",
           recur<RnnCell::Tanh>},
          {"torch.rnn_tanh(x_2x3x3, y_1x2x2, [w_2x3, w_2x2, b_2, z_2], True, 1, 0.0, True, False, True)"});
  declare({"rnn_relu(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first, "
           "lengths=None)",
           recur<RnnCell::Relu>},
          {"torch.rnn_relu(x_3x2x3, y_1x2x2, [w_2x3, w_2x2], False, 1, 0.0, True, False, False)"});

  saves = "input, hx, the weights, the new c";
  declare({"lstm_cell(input, hx, w_ih, w_hh, b_ih=None, b_hh=None)", cell_step<RnnCell::Lstm>},
          {"torch.lstm_cell(x, (y_3x2, z_3x2), w_8x4, w_8x2, b_8, z_8)"});
  saves = "input, hx, the weights";
  declare({"gru_cell(input, hx, w_ih, w_hh, b_ih=None, b_hh=None)", cell_step<RnnCell::Gru>},
          {"torch.gru_cell(x, y_3x2, w_6x4, w_6x2, b_6, z_6)"});
  saves = "input, hx, the weights, result";
  declare({"rnn_tanh_cell(input, hx, w_ih, w_hh, b_ih=None, b_hh=None)", cell_step<RnnCell::Tanh>},
          {"torch.rnn_tanh_cell(x, y_3x2, w_2x4, w_2x2)"});
  declare({"rnn_relu_cell(input, hx, w_ih, w_hh, b_ih=None, b_hh=None)", cell_step<RnnCell::Relu>},
          {"torch.rnn_relu_cell(x, y_3x2, w_2x4, w_2x2, b_2, z_2)"});
}

}  // namespace culprit::engine::ops
