#include "kernels/portable/folds.h"

#include <numeric>

namespace culprit::kernels::portable {
namespace {

/// Enough rows for a line of about 128 elements, in whole vectors of 8.
Index rows_to_join(Index rows, Index width) {
  if (width >= 128) return 1;
  const Index whole = 8 / std::gcd(width, Index{8});
  return std::clamp<Index>(rows / 8, 1, ceil_div(128, width * whole) * whole);
}

}  // namespace

Columns::Columns(Index matrices, Index rows, Index width, bool join_rows)
    : matrices(matrices), size(rows * width), width(greatest<Index>(width, 1)) {
  pitch = this->width * (join_rows ? rows_to_join(rows, this->width) : 1);
  const Index lines = ceil_div(size, pitch);
  band_lines = std::clamp<Index>(ceil_div(lines, 16), 32, 1024);
  bands = greatest<Index>(1, ceil_div(lines, band_lines));
  band_lines = ceil_div(lines, bands);
  strips = ceil_div(pitch, kStrip);
}

}  // namespace culprit::kernels::portable
