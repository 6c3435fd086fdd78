#pragma once

#include "kernels/layout.h"
#include "kernels/portable/element.h"

namespace culprit::kernels::portable {

/// An Array as a body sees it: elements of any dtype and strides, by row-major index.
class View {
 public:
  View() = default;
  View(const Array& array) : data_(array.data), dtype_(array.dtype) {
    const Array merged = coalesced(array);
    rank_ = merged.rank();
    std::copy(merged.shape.begin(), merged.shape.end(), shape_);
    std::copy(merged.strides.begin(), merged.strides.end(), strides_);
  }

  CULPRIT_BODY explicit operator bool() const { return data_ != nullptr; }

  CULPRIT_BODY Index offset(Index index) const {
    Index result = 0;
    for (int axis = rank_ - 1; axis > 0; --axis) {
      result += index % shape_[axis] * strides_[axis];
      index /= shape_[axis];
    }
    return result + index * strides_[0];
  }

  /// For a body that knows the stored type.
  template <class Stored>
  CULPRIT_BODY Stored* address(Index index) const {
    return static_cast<Stored*>(data_) + offset(index);
  }
  template <class T>
  CULPRIT_BODY T get(Index index) const {
    return load<T>(data_, dtype_, offset(index));
  }
  /// `otherwise` stands for every element of an absent array.
  template <class T>
  CULPRIT_BODY T get_or(Index index, T otherwise) const {
    return data_ ? get<T>(index) : otherwise;
  }
  /// Does nothing to an absent array.
  template <class T>
  CULPRIT_BODY void set(Index index, T value) const {
    if (data_) store(data_, dtype_, offset(index), value);
  }

 protected:
  void* data_ = nullptr;
  DType dtype_ = DType::Float32;
  int rank_ = 1;
  Index shape_[kMaxRank] = {};
  Index strides_[kMaxRank] = {};
};

}  // namespace culprit::kernels::portable
