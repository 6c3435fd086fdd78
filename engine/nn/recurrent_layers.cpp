#include "engine/nn/init.h"
#include "engine/nn/layer.h"
#include "engine/ops/nn/dropout.h"
#include "engine/ops/nn/packing.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/views.h"
#include "engine/tensor/context.h"

namespace culprit::engine {
namespace {

using ops::PackedSequence;

bool is_relu(const Layer& layer) {
  const std::string& name = from_value<std::string>(layer["nonlinearity"_name]);
  if (name != "tanh" && name != "relu")
    refuse("Unknown nonlinearity '{}'. Select from 'tanh' or 'relu'.", name);
  return name == "relu";
}

/// The four weights of a cell, or of one direction of a layer.
void add_weights(Layer& layer, const std::string& suffix, std::int64_t inputs) {
  const std::string type = layer.type_name();
  const std::int64_t hidden = layer.size("hidden_size");
  const std::int64_t rows = hidden * (type.starts_with("LSTM") ? 4 : type.starts_with("GRU") ? 3 : 1);
  layer.add_parameter("weight_ih" + suffix, {rows, inputs});
  layer.add_parameter("weight_hh" + suffix, {rows, hidden});
  layer.add_parameter("bias_ih" + suffix, {rows}, layer["bias"].truth());
  layer.add_parameter("bias_hh" + suffix, {rows}, layer["bias"].truth());
}

void build_recurrent_stack(Layer& layer) {
  for (const Symbol name : {"hidden_size", "num_layers"}) {
    if (layer[name].integer() <= 0) refuse("{} must be greater than zero", name.text());
  }
  ops::check_dropout(layer["dropout"].number());
  if (const Value* projection = layer.find("proj_size"); projection && projection->truth()) {
    ops::unsupported("an LSTM with proj_size");
  }
  const bool bidirectional = layer["bidirectional"].truth();
  for (int depth = 0; depth < layer.size("num_layers"); ++depth) {
    const std::int64_t inputs =
        depth == 0 ? layer.size("input_size") : layer.size("hidden_size") * (bidirectional ? 2 : 1);
    add_weights(layer, fmt::format("_l{}", depth), inputs);
    if (bidirectional) add_weights(layer, fmt::format("_l{}_reverse", depth), inputs);
  }
}

std::vector<Value> weights_of(const Layer& layer) {
  std::vector<Value> weights;
  for (const Module::Member& member : layer.members()) {
    if (member.role == Module::Role::Parameter && !member.value.is_none()) weights.push_back(member.value);
  }
  return weights;
}

void reset_weights(Layer& layer) {
  for (const Value& weight : weights_of(layer)) init::within_fan(weight, layer.size("hidden_size"));
}

/// Applies `change` to h, or to both of (h, c).
Value each_state(const Value& states, Tensor (*change)(const Tensor&, std::int64_t), std::int64_t axis) {
  if (states.is_none()) return states;
  if (states.is_tensor()) return change(states.tensor(), axis);
  std::vector<Tensor> changed;
  for (const Value& state : states.elements()) changed.push_back(change(state.tensor(), axis));
  return changed;
}

/// The output, and h or (h, c).
std::pair<Tensor, Value> run_recurrent_stack(Layer& layer, const Op& op, const Tensor& input,
                                             const Value& states, bool batch_first,
                                             const Tensor& lengths = {}) {
  const std::vector<Value> results =
      op(input, states, make_list(weights_of(layer)), layer["bias"_name], layer["num_layers"_name],
         layer["dropout"_name], layer.training, layer["bidirectional"_name], batch_first, lengths)
          .elements();
  return {results[0].tensor(), results.size() == 2 ? results[1] : make_tuple({results[1], results[2]})};
}

Value run_packed(Layer& layer, const Op& op, const PackedSequence& input, const Value& states) {
  if (input.data().dim() != 2) refuse("input must have 2 dimensions, got {}", input.data().dim());
  const Scoped named(context().site.op, op.name);
  const auto [steps, lengths] = input.padded();
  const auto [output, last] = run_recurrent_stack(layer, op, steps, states, false, lengths);
  const auto packed = input.repack(output);
  // cuDNN works on the packed rows themselves, so those are what PyTorch saves.
  if (context().modes.cudnn) ops::also_saving(output, {input.data(), packed->data()});
  return make_tuple({packed, last});
}

Value recur(Layer& layer, const Op& op, const Value& given, const Value& states) {
  if (const auto* packed = given.object<PackedSequence>()) return run_packed(layer, op, *packed, states);
  const Tensor& input = given.tensor();
  if (input.dim() == 3) {
    const auto [output, last] =
        run_recurrent_stack(layer, op, input, states, layer["batch_first"_name].truth());
    return make_tuple({output, last});
  }
  if (input.dim() != 2)
    refuse("{}: Expected input to be 2D or 3D, got {}D instead", layer.type_name(), input.dim());
  const auto [output, last] =
      run_recurrent_stack(layer, op, ops::unsqueeze(input, 1), each_state(states, ops::unsqueeze, 1), false);
  return make_tuple({ops::squeeze(output, 1), each_state(last, ops::squeeze, 1)});
}

Value step_cell(Layer& cell, const Op& op, const Value& input, const Value& states) {
  return op(input, states, cell["weight_ih"_name], cell["weight_hh"_name], cell["bias_ih"_name],
            cell["bias_hh"_name]);
}

using Forward = Value (*)(Layer&, const Value&, const Value&);

void add_stack(Namespace& nn, std::string_view constructor, Forward forward) {
  add_layer(nn, {.constructor = constructor,
                 .build = build_recurrent_stack,
                 .reset = reset_weights,
                 .forward = Native("forward(self, input, hx=None)", forward),
                 .base = "RNNBase",
                 .methods = {{"flatten_parameters(self)", [](Layer& /*self*/) {}}}});
}

void add_cell(Namespace& nn, std::string_view constructor, Forward forward) {
  add_layer(nn, {.constructor = constructor,
                 .build = [](Layer& self) { add_weights(self, "", self.size("input_size")); },
                 .reset = reset_weights,
                 .forward = Native("forward(self, input, hx=None)", forward)});
}

}  // namespace

void add_recurrent_layers(Namespace& nn) {
  add_stack(nn,
            "RNN(input_size, hidden_size, num_layers=1, nonlinearity='tanh', bias=True, batch_first=False, "
            "dropout=0.0, bidirectional=False, device=None, dtype=None)",
            [](Layer& self, const Value& input, const Value& states) {
              return recur(self, is_relu(self) ? "rnn_relu"_op : "rnn_tanh"_op, input, states);
            });
  add_stack(nn,
            "LSTM(input_size, hidden_size, num_layers=1, bias=True, batch_first=False, dropout=0.0, "
            "bidirectional=False, proj_size=0, device=None, dtype=None)",
            [](Layer& self, const Value& input, const Value& states) {
              return recur(self, "lstm"_op, input, states);
            });
  add_stack(nn,
            "GRU(input_size, hidden_size, num_layers=1, bias=True, batch_first=False, dropout=0.0, "
            "bidirectional=False, device=None, dtype=None)",
            [](Layer& self, const Value& input, const Value& states) {
              return recur(self, "gru"_op, input, states);
            });

  add_cell(nn, "RNNCell(input_size, hidden_size, bias=True, nonlinearity='tanh', device=None, dtype=None)",
           [](Layer& self, const Value& input, const Value& states) {
             return step_cell(self, is_relu(self) ? "rnn_relu_cell"_op : "rnn_tanh_cell"_op, input, states);
           });
  add_cell(nn, "LSTMCell(input_size, hidden_size, bias=True, device=None, dtype=None)",
           [](Layer& self, const Value& input, const Value& states) {
             return step_cell(self, "lstm_cell"_op, input, states);
           });
  add_cell(nn, "GRUCell(input_size, hidden_size, bias=True, device=None, dtype=None)",
           [](Layer& self, const Value& input, const Value& states) {
             return step_cell(self, "gru_cell"_op, input, states);
           });

  nn.at("utils.rnn")
      .add({"PackedSequence(data, batch_sizes, sorted_indices=None, unsorted_indices=None)",
            [](const Tensor& data, const Tensor& batch_sizes, const Value& sorted, const Value& unsorted)
                -> Value { return std::make_shared<PackedSequence>(data, batch_sizes, sorted, unsorted); }});
}

}  // namespace culprit::engine
