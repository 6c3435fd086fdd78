#include "kernels/cpu/vector.h"

#include <cstdlib>

namespace culprit::kernels::cpu {
namespace {

int supported_width() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq"))
    return 16;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 8;
#endif
  return 4;
}

}  // namespace

int vector_width() {
  static const int width = [] {
    const char* limit = std::getenv("CULPRIT_VECTOR_WIDTH");
    int chosen = supported_width();
    while (limit != nullptr && chosen > 4 && chosen > std::atoi(limit)) chosen /= 2;
    return chosen;
  }();
  return width;
}

}  // namespace culprit::kernels::cpu
