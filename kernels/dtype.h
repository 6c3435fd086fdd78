#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace culprit::kernels {

/// In the order of type promotion, except that the two half types promote to Float32.
enum class DType : std::uint8_t { Bool, UInt8, Int32, Int64, Float16, BFloat16, Float32, Float64 };

constexpr bool is_floating(DType dtype) { return dtype >= DType::Float16; }
constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }

constexpr std::size_t size_of(DType dtype) {
  constexpr std::size_t sizes[] = {1, 1, 4, 8, 2, 2, 4, 8};
  return sizes[static_cast<int>(dtype)];
}

/// PyTorch's name without its prefix, such as "float32".
constexpr std::string_view name_of(DType dtype) {
  constexpr std::string_view names[] = {"bool",    "uint8",    "int32",   "int64",
                                        "float16", "bfloat16", "float32", "float64"};
  return names[static_cast<int>(dtype)];
}

}  // namespace culprit::kernels
