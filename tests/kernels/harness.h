// Arrays for tests, and a backend that runs every portable body plainly: one thread, no vectors.
#pragma once

#include <functional>
#include <vector>

#include "kernels/backend.h"
#include "kernels/layout.h"
#include "tests/support/catch.h"

namespace culprit::kernels::testing {

using Values = std::vector<double>;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

std::unique_ptr<Backend> make_reference_backend();

/// The backend under test, and memory that both it and the host can use.
std::shared_ptr<Backend> make_tested_backend(int threads);
std::shared_ptr<void> make_test_memory(std::size_t bytes);

enum class Strides : std::uint8_t { Contiguous, ChannelsLast, Reversed, Gapped };

/// Owns a backend and arrays on it. New arrays take `dtype` and `strides` unless told otherwise.
class Bench {
 public:
  explicit Bench(DType dtype = DType::Float32, Strides strides = Strides::Contiguous,
                 std::shared_ptr<Backend> backend = make_tested_backend(2))
      : dtype(dtype), strides(strides), backend(std::move(backend)) {}

  /// Full of a value that no kernel should leave behind.
  Array blank(const Dims& shape, std::optional<DType> type = {});
  Array of(const Dims& shape, const Values& values, std::optional<DType> type = {});
  /// Multiples of 1/64, which every floating dtype holds exactly, or whole numbers for an integer dtype.
  Array random(const Dims& shape, double low = -2, double high = 2, std::optional<DType> type = {});
  Array reserve(const RnnLayer& layer);

  void run(const Kernel& kernel) const {
    backend->launch(kernel);
    backend->wait();
  }

  DType dtype;
  Strides strides;
  std::shared_ptr<Backend> backend;

 private:
  std::vector<std::shared_ptr<void>> memory_;
  std::uint64_t state_ = 1;
};

/// In row-major order.
Values values_of(const Array& array);
double dot(const Array& a, const Array& b);
void set(const Array& array, std::int64_t index, double value);

/// Each element within tolerance * (1 + |expected|), and NaN and infinities in the same places.
void expect_close(const Values& actual, const Values& expected, double tolerance = 1e-6);

/// Makes arrays, launches kernels, and returns the results.
using Scenario = std::function<std::vector<Array>(Bench&)>;

/// Compares the tested backend, in each floating dtype and layout, with the reference in float64.
void expect_agreement(const Scenario& scenario, double tolerance = 2e-5);

/// Compares each of `gradients` with the slope of sum(out * grad_out) in the matching input, where
/// `forward` computes `out`. All are Float64.
void expect_gradients(const std::function<void()>& forward, const Array& out, const Array& grad_out,
                      const std::vector<Array>& inputs, const std::vector<Array>& gradients);

}  // namespace culprit::kernels::testing
