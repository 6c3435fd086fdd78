#pragma once

#include <functional>

#include "engine/tensor/tensor.h"

namespace culprit::engine {

class Backward;

/// A tensor that a gradient needs, and what became of it since.
struct SavedTensor {
  SavedTensor() = default;
  explicit SavedTensor(const Tensor& tensor);

  Tensor value;  ///< Detached, so that saving a result makes no cycle.
  std::int64_t version = 0;
  NextWrite::Slot versioned_write;  ///< The first write that PyTorch would notice.
  NextWrite::Slot any_write;
};

/// One op in the graph.
struct Node {
  struct Input {
    Edge edge;  ///< Empty if it needs no gradient.
    Dims shape;
    DType dtype = DType::Float32;
  };

  Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  static inline thread_local std::uint64_t count = 0;  ///< How many this thread has made.

  ConfigSite site;
  std::uint64_t sequence;  ///< Later nodes run first.
  std::vector<Input> inputs;
  int outputs = 1;
  std::vector<SavedTensor> saved;
  bool saves_number = false;  ///< PyTorch saves the 2 of `x * 2` as a tensor, and frees it too.
  std::function<void(Backward&)> gradient;

  Tensor leaf;  ///< Set instead of `gradient` at a leaf's end of the graph.
  std::vector<std::pair<int, std::weak_ptr<TensorImpl>>> retaining;  ///< Outputs that keep their gradient.

  std::optional<ConfigSite> ran_in;  ///< The last `backward()` that came through.
  bool released = false;             ///< Whether that freed tensors which it had saved.
};

/// Where `tensor`'s gradient goes; empty if it needs none.
Edge gradient_edge(const Tensor& tensor);

}  // namespace culprit::engine
