#include "tests/kernels/harness.h"

namespace culprit::kernels::testing {
namespace {

/// Makes the launch for a step, counted from 1, given three arrays of state.
using Optimizer = std::function<Kernel(const Descent&, const Array* state, int step)>;

/// Each with what PyTorch 2.13 makes of 1 in the three steps below.
const std::pair<Optimizer, double> kOptimizers[] = {
    {[](const Descent& d, const Array* s, int step) {
       return SgdUpdate{d, s[0], 0.9, 0.5, false, step == 1};
     },
     0.399496094},
    {[](Descent d, const Array* s, int step) {
       d.maximize = true;
       return SgdUpdate{d, s[0], 0.9, 0, true, step == 1};
     },
     1.361040203},
    {[](const Descent& d, const Array* s, int step) {
       return AdamUpdate{d, s[0], s[1], s[2], 0.9, 0.5, 1e-8, step};
     },
     0.80566065},
    {[](const Descent& d, const Array* s, int step) {
       return AdamUpdate{d, s[0], s[1], {}, 0.9, 0.999, 1e-8, step, true};
     },
     0.742300367},
    {[](const Descent& d, const Array* s, int) {
       return RmspropUpdate{d, s[0], s[1], s[2], 0.99, 1e-8, 0.9};
     },
     -1.341319216},
    {[](const Descent& d, const Array* s, int) {
       return AdadeltaUpdate{d, s[0], s[1]};
     },
     0.999631268},
    {[](const Descent& d, const Array* s, int) {
       return AdagradUpdate{d, s[0]};
     },
     0.891496841},
};

Array constant(Bench& bench, double value) { return bench.of({3, 13}, Values(39, value)); }

TEST_CASE("optimizers take PyTorch's steps, and flag a gradient that is not finite") {
  const DType dtype = GENERATE(DType::Float32, DType::Float64, DType::BFloat16);
  for (const auto& [optimizer, expected] : kOptimizers) {
    CAPTURE(expected);
    Bench bench(dtype, Strides::Reversed);
    const Array state[] = {constant(bench, 0), constant(bench, 0), constant(bench, 0)};
    Descent descent{constant(bench, 1), {}, 0.1, 0.25};
    bench.strides = Strides::Contiguous;
    int step = 0;
    for (const double gradient : {2., -0.5, 0.25}) {
      descent.gradient = constant(bench, gradient);
      bench.run(optimizer(descent, state, ++step));
    }
    expect_close(values_of(descent.parameter), Values(39, expected), is_half(dtype) ? 0.02 : 1e-6);
    CHECK_FALSE(bench.backend->take_non_finite_flag());

    set(descent.gradient, 38, kInf);
    bench.run(optimizer(descent, state, ++step));
    CHECK(bench.backend->take_non_finite_flag());
    descent.watch = false;
    bench.run(optimizer(descent, state, ++step));
    CHECK_FALSE(bench.backend->take_non_finite_flag());
  }
}

TEST_CASE("Adam's eps vanishes in float16, so a gradient of 0 gives NaN") {
  Bench bench(GENERATE(DType::Float16, DType::Float32));
  bench.run(
      AdamUpdate{{constant(bench, 1), constant(bench, 0), 0.1}, constant(bench, 0), constant(bench, 0)});
  CHECK(bench.backend->take_non_finite_flag() == is_half(bench.dtype));
}

TEST_CASE("subnormal state is cleared, unless eps is too small to hide it") {
  Bench bench;
  const double eps = GENERATE(1e-8, 0.);
  const Array squares = constant(bench, 1e-39);
  bench.run(AdamUpdate{
      {constant(bench, 1), constant(bench, 0), 0.1}, constant(bench, 0), squares, {}, 0.9, 0.999, eps});
  CHECK((values_of(squares)[0] == 0) == (eps > 0));
  CHECK_FALSE(bench.backend->take_non_finite_flag());
}

}  // namespace
}  // namespace culprit::kernels::testing
