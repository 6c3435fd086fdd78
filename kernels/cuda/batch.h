// Launches of one body that do not depend on each other, such as an optimizer's, joined into one launch.
#pragma once

#include <cstring>

#include "kernels/portable/body.h"

namespace culprit::kernels::cuda {

template <class Body>
struct Loop {
  portable::Index count;
  Body body;
};

/// The argument of such a launch: loops of one type. It stays within the 4 KiB that any GPU takes.
struct Batch {
  static constexpr int kMostLoops = 32;

  bool has_room_for(std::size_t bytes) const {
    return count < kMostLoops && (count + 1) * bytes <= sizeof loops;
  }
  unsigned blocks() const { return starts[count]; }

  void add(const void* loop, std::size_t bytes, unsigned more_blocks) {
    std::memcpy(loops + count * bytes, loop, bytes);
    starts[count + 1] = starts[count] + more_blocks;
    ++count;
  }

  template <class Body>
  CULPRIT_BODY const Loop<Body>& loop(int index) const {
    return reinterpret_cast<const Loop<Body>*>(loops)[index];
  }

  alignas(8) char loops[3840] = {};
  unsigned starts[kMostLoops + 1] = {};  ///< The first block of each loop, and the end of the last.
  int count = 0;
};

}  // namespace culprit::kernels::cuda
