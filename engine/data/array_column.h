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
    for (const std::int64_t sample : samples) {
      std::memcpy(out, values_.data + sample * size, size);
      out += size;
    }
  }

 private:
  HostArray values_;
};

}  // namespace culprit::engine
