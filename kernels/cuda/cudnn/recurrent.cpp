#include "kernels/cuda/cudnn/cudnn.h"
#include "kernels/cuda/cudnn/operands.h"
#include "kernels/cuda/transfers.h"

namespace culprit::kernels::cuda {
namespace {

using RnnDataDescriptor = Owned<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor>;

RnnDataDescriptor describe_sequence(DType dtype, int steps, int batch, int width) {
  const std::vector<int> lengths(batch, steps);
  RnnDataDescriptor descriptor(cudnnCreateRNNDataDescriptor);
  // With equal lengths the packed layout is plain [steps, batch, width].
  check(cudnnSetRNNDataDescriptor(descriptor, cudnn_type(dtype), CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
                                  steps, batch, width, lengths.data(), nullptr));
  return descriptor;
}

Refusal why_unsuited(const RnnLayer& layer) {
  constexpr std::int64_t kMostSteps = 65535;
  const Dims& in = layer.in.shape;
  if (layer.cell == RnnCell::Relu) return "cuDNN's ReLU may swallow a NaN";
  if (in[0] > kMostSteps) return "it has more than 65,535 steps";
  return fits_cudnn(in) && fits_cudnn({in[0], in[1], layer.weight_hh.shape[0]}) ? Refusal() : kUncountable;
}

/// Of a layer that has no plan, or has lengths.
Refusal why_refused(const RnnLayer& layer) {
  if (layer.lengths) return "its sequences are packed";
  return why_unsuited(layer).empty() ? kDeclined : why_unsuited(layer);
}

cudnnRNNMode_t mode_of(RnnCell cell) {
  return cell == RnnCell::Lstm ? CUDNN_LSTM : cell == RnnCell::Gru ? CUDNN_GRU : CUDNN_RNN_TANH;
}

/// A layer's weights, or their gradients. The inputs' come first, as in cuDNN's numbering.
struct Parameters {
  Array weights[2], biases[2];
};

/// Operands for a layer that may run backwards in time. cuDNN's one-way layers run only forwards, so they
/// get flipped sequences.
class Sequences : public Operands {
 public:
  Sequences(Backend& backend, DType dtype, const RnnLayer& layer)
      : Operands(backend, dtype), backend_(backend), places_(backend) {
    if (!layer.reverse) return;
    const std::int64_t steps = layer.in.shape[0];
    countdown_ = places_.scratch(DType::Int64, {steps, 1, 1});
    backend.launch(Arange{countdown_, static_cast<double>(steps - 1), -1});
  }

  Array read(const Array& sequence) { return flipped(input(sequence)); }

  void write(const Array& sequence, const Array& from) {
    if (sequence) backend_.launch(Copy{sequence, flipped(from)});
  }

 private:
  Array flipped(const Array& sequence) {
    if (!countdown_) return sequence;
    const Array result = scratch(sequence.shape);
    backend_.launch(Gather{result, sequence, countdown_, 0});
    return result;
  }

  Backend& backend_;
  portable::Staging places_;
  Array countdown_;
};

}  // namespace

struct RnnPlan {
  explicit RnnPlan(const RnnLayer& layer)
      : dtype(std::max(layer.in.dtype, DType::Float32)),
        gates(gate_count(layer.cell)),
        steps(layer.in.shape[0]),
        batch(layer.in.shape[1]),
        inputs(layer.in.shape[2]),
        hidden(layer.weight_hh.shape[1]),
        in(describe_sequence(dtype, steps, batch, inputs)),
        out(describe_sequence(dtype, steps, batch, hidden)),
        state(describe_row_major(dtype, {1, batch, hidden})) {}

  /// False if cuDNN declines.
  bool prepare(cudnnHandle_t handle, cudnnRNNAlgo_t algorithm, RnnCell cell, bool tf32,
               cudnnDropoutDescriptor_t no_dropout) {
    // A projection as wide as the state means none. A layer without biases gets zeros.
    return supported(cudnnSetRNNDescriptor_v8(rnn, algorithm, mode_of(cell), CUDNN_RNN_DOUBLE_BIAS,
                                              CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, cudnn_type(dtype),
                                              cudnn_type(dtype), math_type(dtype, tf32), inputs, hidden,
                                              hidden, 1, no_dropout, CUDNN_RNN_PADDED_IO_DISABLED)) &&
           supported(cudnnGetRNNWeightSpaceSize(handle, rnn, &weight_bytes)) &&
           supported(cudnnGetRNNTempSpaceSizes(handle, rnn, CUDNN_FWD_MODE_TRAINING, in, &work_bytes,
                                               &reserve_bytes));
  }

  /// Zeros with room for all the weights, in cuDNN's own arrangement.
  Array weight_space(Operands& operands) const {
    return operands.filled({static_cast<std::int64_t>((weight_bytes + size_of(dtype) - 1) / size_of(dtype))},
                           0);
  }

  void find_offsets(cudnnHandle_t handle, const Array& space) {
    const TensorDescriptor weight_layout(cudnnCreateTensorDescriptor),
        bias_layout(cudnnCreateTensorDescriptor);
    for (int id = 0; id < 2 * gates; ++id) {
      void *weight = nullptr, *bias = nullptr;
      check(cudnnGetRNNWeightParams(handle, rnn, 0, weight_bytes, space.data, id, weight_layout, &weight,
                                    bias_layout, &bias));
      weight_offsets.push_back(static_cast<char*>(weight) - static_cast<char*>(space.data));
      bias_offsets.push_back(static_cast<char*>(bias) - static_cast<char*>(space.data));
    }
  }

  /// Calls visit(ours, cuDNN's) for the gates of each of the parameters that is present, several at a time
  /// where they are neighbours in cuDNN too.
  template <class Visit>
  void for_each_gate(cudnnHandle_t handle, const Parameters& parameters, const Array& space, Visit visit) {
    if (weight_offsets.empty()) find_offsets(handle, space);
    const auto pair_up = [&](const Array& all_gates, const std::int64_t* offsets) {
      if (!all_gates) return;
      const auto gate_bytes = static_cast<std::int64_t>(all_gates.numel() / gates * size_of(dtype));
      for (std::int64_t first = 0, end = 1; first < gates; first = end++) {
        while (end < gates && offsets[end] == offsets[end - 1] + gate_bytes) ++end;
        const Array ours = narrowed(all_gates, 0, first * hidden, (end - first) * hidden);
        visit(ours, contiguous_array(static_cast<char*>(space.data) + offsets[first], dtype, ours.shape));
      }
    };
    for (std::size_t side = 0; side < 2; ++side) {
      pair_up(parameters.weights[side], &weight_offsets[side * gates]);
      pair_up(parameters.biases[side], &bias_offsets[side * gates]);
    }
  }

  Array pack_weights(cudnnHandle_t handle, Backend& backend, Operands& operands, const RnnLayer& layer) {
    const Array space = weight_space(operands);
    for_each_gate(handle, {{layer.weight_ih, layer.weight_hh}, {layer.bias_ih, layer.bias_hh}}, space,
                  [&](const Array& ours, const Array& theirs) {
                    backend.launch(Copy{theirs, ours});
                  });
    return space;
  }

  DType dtype;
  int gates, steps, batch, inputs, hidden;
  RnnDataDescriptor in, out;
  TensorDescriptor state;
  Owned<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor> rnn{cudnnCreateRNNDescriptor};
  std::size_t weight_bytes = 0, work_bytes = 0, reserve_bytes = 0;
  std::vector<std::int64_t> weight_offsets, bias_offsets;  ///< In bytes, for each gate. Found on first use.
};

std::shared_ptr<RnnPlan> Cudnn::plan_for(const RnnLayer& layer) {
  if (!why_unsuited(layer).empty()) return nullptr;
  const Dims& in = layer.in.shape;
  const std::int64_t width = layer.weight_hh.shape[0];
  const Plans<RnnPlan>::Key key = {static_cast<std::int64_t>(layer.cell),
                                   static_cast<std::int64_t>(layer.in.dtype),
                                   in[0],
                                   in[1],
                                   in[2],
                                   width};
  return rnns_.find(key, [&]() -> std::shared_ptr<RnnPlan> {
    // A state this small stays on the chip through all steps, in one kernel. Its gates are good to only
    // five digits, so it is not for exact float32.
    constexpr int kMostPersistent = 128;
    for (const cudnnRNNAlgo_t algorithm : {CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H, CUDNN_RNN_ALGO_STANDARD}) {
      auto plan = std::make_shared<RnnPlan>(layer);
      const bool suits = algorithm == CUDNN_RNN_ALGO_STANDARD ||
                         (plan->dtype == DType::Float32 && plan->hidden <= kMostPersistent && queue_.tf32);
      if (suits && plan->prepare(handle_, algorithm, layer.cell, queue_.tf32, no_dropout_)) return plan;
    }
    return nullptr;
  });
}

std::size_t Cudnn::reserve_bytes(const RnnLayer& layer) {
  const std::shared_ptr<RnnPlan> plan = plan_for(layer);
  return plan != nullptr ? plan->reserve_bytes : 0;
}

// The backward reads the reserve that the forward wrote, so both must make the same choice of kernel.
// Neither takes `lengths`, which cuDNN wants on the host, where getting them would cost a wait.

Refusal Cudnn::attempt(const Rnn& kernel) {
  const RnnLayer& layer = kernel.layer;
  const std::shared_ptr<RnnPlan> plan = layer.lengths ? nullptr : plan_for(layer);
  if (plan == nullptr) return why_refused(layer);

  Sequences operands(queue_.backend, plan->dtype, layer);
  const Array weights = plan->pack_weights(handle_, queue_.backend, operands, layer);
  const Array in = operands.read(layer.in), out = operands.scratch(kernel.out.shape);
  const Array first_h = operands.input(layer.first_h), first_c = operands.input(layer.first_c);
  const Array last_h = operands.output(kernel.last_h), last_c = operands.output(kernel.last_c);
  void *work = workspace(plan->work_bytes), *reserve = kernel.reserve.data;
  const Identity identity(Call::Rnn, plan.get(), in.data, out.data, first_h.data, last_h.data, first_c.data,
                          last_c.data, weights.data, work, reserve);
  queue_.commands.call(identity, [=, this] {
    check(cudnnRNNForward(handle_, plan->rnn, CUDNN_FWD_MODE_TRAINING, nullptr, plan->in, in.data, plan->out,
                          out.data, plan->state, first_h.data, last_h.data, plan->state, first_c.data,
                          last_c.data, plan->weight_bytes, weights.data, plan->work_bytes, work,
                          plan->reserve_bytes, reserve));
    return true;
  });
  operands.write(kernel.out, out);
  operands.finish();
  return {};
}

Refusal Cudnn::attempt(const RnnBackward& kernel) {
  const RnnLayer& layer = kernel.layer;
  const std::shared_ptr<RnnPlan> plan = layer.lengths ? nullptr : plan_for(layer);
  if (plan == nullptr) return why_refused(layer);

  Backend& backend = queue_.backend;
  Sequences operands(backend, plan->dtype, layer);
  // cuDNN's backward rewrites the reserve, and ours may run twice.
  void* reserve = operands.bytes(plan->reserve_bytes).data;
  copy_bytes(queue_, reserve, kernel.reserve.data, plan->reserve_bytes);
  void* work = workspace(plan->work_bytes);

  const Array weights = plan->pack_weights(handle_, backend, operands, layer);
  const Array in = operands.read(layer.in), out = operands.read(kernel.out);
  const Array first_h = operands.input(layer.first_h), first_c = operands.input(layer.first_c);
  const Array grad_out = kernel.grad_out ? operands.read(kernel.grad_out) : operands.filled(out.shape, 0);
  const Array grad_last_h = operands.input(kernel.grad_last_h),
              grad_last_c = operands.input(kernel.grad_last_c);
  const Array grad_in = operands.scratch(in.shape);
  const Array grad_first_h = operands.output(kernel.grad_first_h);
  const Array grad_first_c = operands.output(kernel.grad_first_c);
  // Even if none of these gradients is wanted: the next call needs what this one leaves in the reserve.
  const Identity of_data(Call::RnnBackwardData, plan.get(), out.data, grad_out.data, grad_in.data,
                         first_h.data, grad_last_h.data, grad_first_h.data, first_c.data, grad_last_c.data,
                         grad_first_c.data, weights.data, work, reserve);
  queue_.commands.call(of_data, [=, this] {
    check(cudnnRNNBackwardData_v8(handle_, plan->rnn, nullptr, plan->out, out.data, grad_out.data, plan->in,
                                  grad_in.data, plan->state, first_h.data, grad_last_h.data,
                                  grad_first_h.data, plan->state, first_c.data, grad_last_c.data,
                                  grad_first_c.data, plan->weight_bytes, weights.data, plan->work_bytes, work,
                                  plan->reserve_bytes, reserve));
    return true;
  });
  operands.write(kernel.grad_in, grad_in);
  operands.finish();
  if (!kernel.grad_weight_ih && !kernel.grad_weight_hh && !kernel.grad_bias_ih && !kernel.grad_bias_hh)
    return {};

  const Array gradients = plan->weight_space(operands);
  const Identity of_weights(Call::RnnBackwardWeights, plan.get(), in.data, first_h.data, out.data,
                            gradients.data, work, reserve);
  queue_.commands.call(of_weights, [=, this] {
    check(cudnnRNNBackwardWeights_v8(handle_, plan->rnn, CUDNN_WGRAD_MODE_ADD, nullptr, plan->in, in.data,
                                     plan->state, first_h.data, plan->out, out.data, plan->weight_bytes,
                                     gradients.data, plan->work_bytes, work, plan->reserve_bytes, reserve));
    return true;
  });
  plan->for_each_gate(
      handle_, {{kernel.grad_weight_ih, kernel.grad_weight_hh}, {kernel.grad_bias_ih, kernel.grad_bias_hh}},
      gradients, [&](const Array& ours, const Array& theirs) {
        backend.launch(Copy{ours, theirs});
      });
  return {};
}

}  // namespace culprit::kernels::cuda
