#pragma once

#include <cstring>
#include <utility>

#include "engine/data/column.h"

namespace culprit::engine {

/// A column whose values are all at hand.
class ArrayColumn : public Column {
 public:
  explicit ArrayColumn(HostArray values) : values_(std::move(values)) {}

  kernels::DType dtype() const override { return values_.dtype; }
  kernels::Dims shape() const override { return values_.shape; }

  void read(std::span<const std::int64_t> samples, std::byte* out) const override {
    if (values_.bytes() == 0) return;
    const std::size_t size = values_.bytes() / values_.shape[0];
    // Neighbours are copied together, which matters when a sample is a single label.
    for (std::size_t first = 0, end = 0; first < samples.size(); first = end) {
      for (end = first + 1; end < samples.size() && samples[end] == samples[end - 1] + 1;) ++end;
      std::memcpy(out + first * size, values_.data + samples[first] * size, (end - first) * size);
    }
  }

 private:
  HostArray values_;
};

}  // namespace culprit::engine
