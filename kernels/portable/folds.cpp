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
  strips = ceil_div(pitch, kStrip);
  split(ceil_div(lines(), std::clamp<Index>(ceil_div(lines(), 16), 32, 1024)));
}

void Columns::split(Index most_bands) {
  band_lines = ceil_div(lines(), greatest<Index>(most_bands, 1));
  bands = band_lines > 0 ? ceil_div(lines(), band_lines) : 1;
}

}  // namespace culprit::kernels::portable
