#pragma once

#include "kernels/cpu/matrix.h"

namespace culprit::kernels::cpu {

/// Up to three matrices that will be wanted next. A product fetches a few lines of them before each of its
/// tiles, so that they arrive while it multiplies.
class Lookahead {
 public:
  explicit Lookahead(Index lines_per_tile) : lines_per_tile_(lines_per_tile) {}

  template <class T>
  void add(const Matrix<T>& matrix) {
    const Matrix<T> runs = matrix.across == 1 ? matrix : matrix.transposed();
    if (runs.across != 1 || runs.rows <= 0 || runs.columns <= 0) return;
    constexpr Index kBytes = sizeof(T);
    const Index joined = runs.down == runs.columns ? runs.rows : 1;
    regions_[count_++] = {reinterpret_cast<const char*>(runs.data), runs.rows / joined,
                          joined * runs.columns * kBytes, runs.down * kBytes};
  }

  void fetch() {
    if (count_ == 0) return;
    Region region = regions_[count_ - 1];
    for (Index line = 0; line < lines_per_tile_; ++line) {
      __builtin_prefetch(region.run + region.done, 0, 2);
      region.done += 64;
      if (region.done < region.length) continue;
      if (--region.runs == 0) return static_cast<void>(--count_);
      region.run += region.pitch;
      region.done = 0;
    }
    regions_[count_ - 1] = region;
  }

 private:
  /// In bytes.
  struct Region {
    const char* run;
    Index runs, length, pitch, done;
  };

  Region regions_[3];
  int count_ = 0;
  Index lines_per_tile_;
};

}  // namespace culprit::kernels::cpu
