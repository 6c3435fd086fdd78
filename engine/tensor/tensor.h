#pragma once

#include <span>
#include <vector>

#include "engine/data/host_array.h"
#include "engine/tensor/storage.h"

namespace culprit::engine {

using kernels::Dims;
using kernels::DType;

struct Node;
struct TensorImpl;

/// A handle, as in PyTorch: copies name the same tensor. Nothing here records gradients.
class Tensor {
 public:
  Tensor() = default;  ///< Undefined, as an absent bias is.
  explicit Tensor(std::shared_ptr<TensorImpl> impl) : impl_(std::move(impl)) {}

  /// Contiguous and uninitialised.
  static Tensor empty(const Dims& shape, DType dtype);
  /// Contiguous to the user, but stored channels-last. For 3 or more axes.
  static Tensor empty_channels_last(const Dims& shape, DType dtype);
  /// For an elementwise result: orders its axes as PyTorch does for these operands, and takes the hidden
  /// layout from the first of them that has this shape. Undefined models are skipped.
  static Tensor empty_like(const Dims& shape, DType dtype, std::span<const Tensor> models);
  static Tensor empty_like(const Tensor& model, std::optional<DType> dtype = {});
  static Tensor full(const Dims& shape, double value, DType dtype);
  static Tensor from_host(const HostArray& values);
  static Tensor from_values(std::span<const double> values, const Dims& shape, DType dtype);

  explicit operator bool() const { return impl_ != nullptr; }
  bool is(const Tensor& other) const { return impl_ == other.impl_; }
  TensorImpl* operator->() const { return impl_.get(); }
  const std::shared_ptr<TensorImpl>& impl() const { return impl_; }

  DType dtype() const;
  const Dims& shape() const;
  const Dims& strides() const;  ///< As PyTorch would have them, whatever the hidden layout.
  std::int64_t offset() const;
  int dim() const { return shape().size(); }
  std::int64_t size(std::int64_t axis) const { return shape()[axis < 0 ? axis + dim() : axis]; }
  std::int64_t numel() const { return shape().product(); }
  bool is_floating() const { return kernels::is_floating(dtype()); }
  bool is_contiguous() const;
  bool is_channels_last() const;
  /// Whether it covers its whole storage, each element once.
  bool fills_storage() const;
  bool requires_grad() const;
  Buffer& buffer() const;

  /// Another window on the same storage and version, outside any graph.
  Tensor alias(const Dims& shape, const Dims& strides, std::int64_t offset) const;
  Tensor detach() const { return alias(shape(), strides(), offset()); }
  /// An alias with strides of 0 where it repeats. `shape` must be one that this broadcasts to.
  Tensor broadcast_to(const Dims& shape) const;

  /// These wait for the device. Where a shapes-only run has no values they give ones, and tell the observers.
  HostArray to_host() const;
  std::vector<double> values() const;
  double item() const;

 private:
  std::shared_ptr<TensorImpl> impl_;
};

/// Where a tensor's gradient goes: an output of a node.
struct Edge {
  std::shared_ptr<Node> node;
  int output = 0;
};

struct TensorImpl {
  ~TensorImpl();

  std::shared_ptr<Storage> storage;
  std::shared_ptr<Version> version;
  DType dtype = DType::Float32;
  Dims shape, strides;
  std::int64_t offset = 0;

  bool leaf_requires_grad = false;
  bool is_parameter = false;
  bool retains_grad = false;
  bool is_ndarray = false;  ///< It stands in for what `.numpy()` returned, or for something made from that.
  Tensor grad;
  Edge history;                     ///< Empty for a leaf. Read it through gradient_edge().
  std::weak_ptr<Node> accumulator;  ///< A leaf's end of the graph.

  enum class ViewKind : std::uint8_t { Plain, OneOfMany, MadeWithoutGrad };
  Tensor base;  ///< Set for a view.
  ViewKind view_kind = ViewKind::Plain;
  std::int64_t history_version = 0;  ///< A view's history is stale once the version has moved on from this.

  Symbol name;  ///< Of a parameter or buffer, such as "model.1.running_var".
};

inline DType Tensor::dtype() const { return impl_->dtype; }
inline const Dims& Tensor::shape() const { return impl_->shape; }
inline const Dims& Tensor::strides() const { return impl_->strides; }
inline std::int64_t Tensor::offset() const { return impl_->offset; }
inline Buffer& Tensor::buffer() const { return *impl_->storage->buffer; }
inline bool Tensor::requires_grad() const {
  if (impl_->leaf_requires_grad || impl_->history.node) return true;
  return impl_->base && impl_->view_kind != TensorImpl::ViewKind::MadeWithoutGrad &&
         impl_->base.requires_grad();
}

}  // namespace culprit::engine
