// What ends a run at once, because PyTorch would raise.
#pragma once

#include <fmt/format.h>

#include <stdexcept>

#include "engine/tensor/tensor.h"

namespace culprit::engine {

/// Anything that the running model does wrong. It notes the current site.
class ModelError : public std::runtime_error {
 public:
  explicit ModelError(const std::string& message);

  ConfigSite site;
  std::vector<Tensor> operands;  ///< Filled in on the way out of the op.
};

/// An op refuses its operands. Word the message as PyTorch does, with the real numbers.
class OpError : public ModelError {
 public:
  using ModelError::ModelError;

  /// A size of the running layer that does not fit its input, such as {"in_features", 36}.
  struct Misfit {
    std::string argument;
    std::int64_t needed;
  };
  std::optional<Misfit> misfit;
  std::string hint;  ///< What to write instead, where the op can tell.
};

/// load_state_dict() refuses a checkpoint.
class LoadError : public OpError {
 public:
  using OpError::OpError;

  std::vector<std::pair<std::string, Dims>> own, given;
};

template <class... Parts>
[[noreturn]] void refuse(fmt::format_string<Parts...> message, Parts&&... parts) {
  throw OpError(fmt::format(message, std::forward<Parts>(parts)...));
}

/// Python may well accept the code, so it is no finding but an InputError: "culprit lacks <what>".
[[noreturn]] void lacks(std::string_view what, std::string help = "`culprit watch` runs any PyTorch script");

/// What a GPU kernel would assert about a tensor's values.
struct Range {
  enum class Kind : std::uint8_t { Class, Index, Probability };

  Kind kind;
  double low, high;  ///< Both are allowed.
  std::optional<double> ignored;

  bool allows(double value) const { return (value >= low && value <= high) || value == ignored; }
};

class RangeError : public ModelError {
 public:
  RangeError(Tensor values, const Range& range, kernels::RangeViolation violation);

  Tensor values;
  Range range;
  kernels::RangeViolation violation;
};

/// Throws RangeError. Call it before any kernel that trusts these values. Waits for the device.
void check_range(const Tensor& values, const Range& range);

/// An in-place write, in grad mode, to a leaf that needs a gradient or to a view of one.
class LeafWriteError : public ModelError {
 public:
  explicit LeafWriteError(Tensor written);

  Tensor written;
};

}  // namespace culprit::engine

template <>
struct fmt::formatter<culprit::kernels::Dims> : fmt::formatter<fmt::string_view> {
  auto format(const culprit::kernels::Dims& dims, fmt::format_context& out) const {
    return fmt::formatter<fmt::string_view>::format(to_string(dims), out);
  }
};

template <>
struct fmt::formatter<culprit::kernels::DType> : fmt::formatter<fmt::string_view> {
  auto format(culprit::kernels::DType dtype, fmt::format_context& out) const {
    return fmt::formatter<fmt::string_view>::format(name_of(dtype), out);
  }
};
