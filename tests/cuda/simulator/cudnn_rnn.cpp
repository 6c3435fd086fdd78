#include <cstring>

#include "kernels/layout.h"
#include "tests/cuda/simulator/cudnn.h"

using namespace culprit::kernels;
using namespace culprit::testing::simulator;

namespace {

Array sequence_of(cudnnRNNDataDescriptor_t descriptor, const void* data) {
  cudnnDataType_t type{};
  cudnnRNNDataLayout_t layout{};
  int steps = 0, batch = 0, width = 0;
  double padding = 0;
  succeed(
      cudnnGetRNNDataDescriptor(descriptor, &type, &layout, &steps, &batch, &width, 0, nullptr, &padding));
  require(layout != CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED, "time comes first");
  return contiguous_array(data, dtype_of(type), {steps, batch, width});
}

Array state_of(cudnnTensorDescriptor_t descriptor, const void* data) {
  return slice(array_of(descriptor, data), 0);
}

/// Takes arrays off the front of a buffer. Without a buffer it only measures.
struct Carver {
  Array take(const Dims& shape) {
    const std::size_t start = std::exchange(used, used + shape.product() * size_of(dtype));
    return contiguous_array(base != nullptr ? static_cast<const char*>(base) + start : nullptr, dtype, shape);
  }

  DType dtype;
  const void* base;
  std::size_t used = 0;
};

/// A layer whose weights lie in an order that the module cannot have guessed.
struct Layer : RnnLayer {
  Layer(cudnnRNNDescriptor_t descriptor, const void* weights) {
    cudnnRNNMode_t mode{};
    cudnnDataType_t type{};
    int inputs = 0, hidden = 0;
    succeed(cudnnGetRNNDescriptor_v8(descriptor, nullptr, &mode, nullptr, nullptr, nullptr, &type, nullptr,
                                     nullptr, &inputs, &hidden, nullptr, nullptr, nullptr, nullptr));
    cell = mode == CUDNN_LSTM ? RnnCell::Lstm : mode == CUDNN_GRU ? RnnCell::Gru : RnnCell::Tanh;
    const int width = gate_count(cell) * hidden;
    Carver space{dtype_of(type), weights};
    bias_hh = space.take({width});
    weight_ih = space.take({width, inputs});
    bias_ih = space.take({width});
    weight_hh = space.take({width, hidden});
    bytes = space.used;
  }

  Array whole(const void* space) const {
    return contiguous_array(space, weight_ih.dtype,
                            {static_cast<std::int64_t>(bytes / size_of(weight_ih.dtype))});
  }

  std::size_t bytes;
};

/// The reserve holds the weights' gradients, the input, and the CPU's own reserve.
struct Reserve {
  Reserve(Layer& layer, cudnnRNNDataDescriptor_t input, const void* memory) {
    Carver space{layer.weight_ih.dtype, memory};
    gradients = space.take(layer.whole(nullptr).shape);
    layer.in = space.take(sequence_of(input, nullptr).shape);
    space.dtype = DType::UInt8;
    tape = space.take({static_cast<std::int64_t>(host_backend().reserve_bytes(layer))});
    bytes = space.used;
  }

  Array gradients, tape;
  std::size_t bytes;
};

}  // namespace

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t, cudnnHandle_t, float, void*, size_t,
                                        unsigned long long) {
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t, cudnnRNNDescriptor_t rnn, size_t* bytes) {
  *bytes = Layer(rnn, nullptr).bytes;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t, cudnnRNNDescriptor_t rnn, cudnnForwardMode_t,
                                        cudnnRNNDataDescriptor_t x_layout, size_t* work, size_t* reserve) {
  Layer layer(rnn, nullptr);
  *work = 0;
  *reserve = Reserve(layer, x_layout, nullptr).bytes;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t, cudnnRNNDescriptor_t rnn, int32_t, size_t,
                                      const void* space, int32_t id, cudnnTensorDescriptor_t, void** weight,
                                      cudnnTensorDescriptor_t, void** bias) {
  const Layer layer(rnn, space);
  const int gates = gate_count(layer.cell);
  const std::int64_t first_row = id % gates * layer.weight_hh.shape[1];
  *weight = slice(id < gates ? layer.weight_ih : layer.weight_hh, first_row).data;
  *bias = slice(id < gates ? layer.bias_ih : layer.bias_hh, first_row).data;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t, cudnnRNNDescriptor_t rnn, cudnnForwardMode_t, const int32_t*,
                              cudnnRNNDataDescriptor_t x_layout, const void* x,
                              cudnnRNNDataDescriptor_t y_layout, void* y, cudnnTensorDescriptor_t h_layout,
                              const void* hx, void* hy, cudnnTensorDescriptor_t c_layout, const void* cx,
                              void* cy, size_t, const void* weights, size_t, void*, size_t reserve_bytes,
                              void* memory) {
  Layer layer(rnn, weights);
  const Reserve reserve(layer, x_layout, memory);
  require(reserve_bytes == reserve.bytes, "the reserve has the size that was asked for");
  layer.first_h = state_of(h_layout, hx);
  layer.first_c = state_of(c_layout, cx);
  compute(Copy{layer.in, sequence_of(x_layout, x)});
  compute(Rnn{sequence_of(y_layout, y), state_of(h_layout, hy), state_of(c_layout, cy), reserve.tape, layer});
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnRNNBackwardData_v8(cudnnHandle_t, cudnnRNNDescriptor_t rnn, const int32_t*,
                                      cudnnRNNDataDescriptor_t y_layout, const void* y, const void* dy,
                                      cudnnRNNDataDescriptor_t x_layout, void* dx,
                                      cudnnTensorDescriptor_t h_layout, const void* hx, const void* dhy,
                                      void* dhx, cudnnTensorDescriptor_t c_layout, const void* cx,
                                      const void* dcy, void* dcx, size_t, const void* weights, size_t, void*,
                                      size_t, void* memory) {
  require(y != nullptr && dy != nullptr && dx != nullptr, "the sequences are not optional");
  Layer layer(rnn, weights);
  const Reserve reserve(layer, x_layout, memory);
  const Layer gradients(rnn, reserve.gradients.data);
  layer.first_h = state_of(h_layout, hx);
  layer.first_c = state_of(c_layout, cx);
  compute(RnnBackward{sequence_of(x_layout, dx), state_of(h_layout, dhx), state_of(c_layout, dcx),
                      gradients.weight_ih, gradients.weight_hh, gradients.bias_ih, gradients.bias_hh,
                      sequence_of(y_layout, dy), state_of(h_layout, dhy), state_of(c_layout, dcy),
                      sequence_of(y_layout, y), reserve.tape, layer});
  // As in cuDNN, the reserve does not serve for a second backward.
  compute(Fill{reserve.tape, 255});
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnRNNBackwardWeights_v8(cudnnHandle_t, cudnnRNNDescriptor_t rnn, cudnnWgradMode_t mode,
                                         const int32_t*, cudnnRNNDataDescriptor_t x_layout, const void*,
                                         cudnnTensorDescriptor_t, const void*, cudnnRNNDataDescriptor_t,
                                         const void*, size_t, void* gradients, size_t, void*, size_t,
                                         void* memory) {
  require(mode == CUDNN_WGRAD_MODE_ADD, "gradients can only be added");
  Layer layer(rnn, nullptr);
  compute(Map{MapOp::Add, layer.whole(gradients), layer.whole(gradients),
              Reserve(layer, x_layout, memory).gradients});
  return CUDNN_STATUS_SUCCESS;
}
