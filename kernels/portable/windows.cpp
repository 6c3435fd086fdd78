#include "kernels/portable/windows.h"

namespace culprit::kernels::portable {

Windows::Windows(const Dims& in, const Dims& out, const PoolWindow& window) {
  WindowAxis* const axes[] = {&z, &y, &x};
  const int rank = in.size() - 2;
  for (int n = 0; n < rank; ++n) {
    WindowAxis& axis = *axes[3 - rank + n];
    axis = {.in = in[n + 2], .out = out[n + 2], .adaptive = window.adaptive};
    if (window.adaptive) {
      axis.size = ceil_div(axis.in, greatest<Index>(axis.out, 1));  // Only a guide to the cost.
      continue;
    }
    axis.size = window.size[n];
    axis.stride = window.stride[n];
    axis.padding = window.padding[n];
    if (!window.dilation.empty()) axis.dilation = window.dilation[n];
  }
}

Windows::Windows(const Dims& in, const Dims& out, const Dims& weight, const ConvGeometry& geometry)
    : Windows(in, out,
              {{weight.begin() + 2, weight.end()}, geometry.stride, geometry.padding, geometry.dilation}) {}

}  // namespace culprit::kernels::portable
