#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>

namespace culprit::kernels {

inline constexpr int kMaxRank = 8;

/// A shape, strides or a list of axes, held inline so that making a tensor allocates nothing for it.
class Dims {
 public:
  using value_type = std::int64_t;

  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) : Dims(values.begin(), values.end()) {}
  template <std::input_iterator Iterator>
  Dims(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }
  static Dims filled(int count, std::int64_t value) {
    Dims dims;
    while (dims.size() < count) dims.push_back(value);
    return dims;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t& operator[](std::int64_t axis) { return values_[axis]; }
  std::int64_t operator[](std::int64_t axis) const { return values_[axis]; }
  std::int64_t& back() { return values_[size_ - 1]; }
  std::int64_t back() const { return values_[size_ - 1]; }
  std::int64_t* begin() { return values_; }
  std::int64_t* end() { return values_ + size_; }
  const std::int64_t* begin() const { return values_; }
  const std::int64_t* end() const { return values_ + size_; }

  void push_back(std::int64_t value) {
    if (size_ == kMaxRank) throw std::length_error("a tensor can have at most 8 axes");
    values_[size_++] = value;
  }
  void insert(std::int64_t axis, std::int64_t value) {
    push_back(value);
    std::rotate(begin() + axis, end() - 1, end());
  }
  void erase(std::int64_t axis) {
    std::rotate(begin() + axis, begin() + axis + 1, end());
    --size_;
  }

  std::int64_t product() const {
    std::int64_t result = 1;
    for (const std::int64_t value : *this) result *= value;
    return result;
  }

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  std::int64_t values_[kMaxRank] = {};
  int size_ = 0;
};

/// Row-major strides, as PyTorch's contiguous tensors have.
Dims contiguous_strides(const Dims& shape);

/// Strides that put axis 1 innermost: NHWC for a shape given as NCHW.
Dims channels_last_strides(const Dims& shape);

/// The position of the `index`-th element in row-major order.
Dims unravel(std::int64_t index, const Dims& shape);

/// "[8, 3, 32, 32]"
std::string to_string(const Dims& dims);

}  // namespace culprit::kernels
