#include "kernels/portable/random.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {
namespace {

template <class T, int kCount>
using Words [[gnu::vector_size(kCount * sizeof(T))]] = T;

/// Multiplies the lower halves. Compilers do not find the one instruction that does this.
struct MultiplyLower {
  void operator()(Words<std::uint64_t, 2>& words, std::uint32_t factor) const {
    words = (words & 0xffffffffU) * factor;
  }
#ifdef __x86_64__
  [[gnu::target("avx2")]] void operator()(Words<std::uint64_t, 4>& words, std::uint32_t factor) const {
    words = Words<std::uint64_t, 4>(_mm256_mul_epu32(__m256i(words), _mm256_set1_epi64x(factor)));
  }
  [[gnu::target("avx512f")]] void operator()(Words<std::uint64_t, 8>& words, std::uint32_t factor) const {
    words = Words<std::uint64_t, 8>(_mm512_maskz_mul_epu32(0xff, __m512i(words), _mm512_set1_epi64(factor)));
  }
#endif
};

}  // namespace
}  // namespace culprit::kernels::cpu

namespace culprit::kernels::portable {

template <>
struct SheetOfBlocks<cpu::Lanes> {
  [[gnu::noinline]] SheetOfBlocks(RandomStream stream, Index sheet) {
    cpu::vectorized([=, this]<int kFloats>(cpu::Width<kFloats>) {
      constexpr int kCount = kFloats / 2;
      using Wide = cpu::Words<std::uint64_t, kCount>;
      const auto start = [&](int n) { return reinterpret_cast<Wide*>(words[n]); };
      cpu::Lanes().each(Sheets::kLanes, [&](Index lane) {
        words[0][lane] = lane, words[1][lane] = sheet;
        words[2][lane] = stream.offset, words[3][lane] = stream.offset >> 32;
      });
      for (int i = 0; i < Sheets::kLanes / kCount; ++i) {
        Wide a = start(0)[i], b = start(1)[i], c = start(2)[i], d = start(3)[i];
        philox(a, b, c, d, stream.seed, cpu::MultiplyLower{});
        start(0)[i] = a, start(1)[i] = b, start(2)[i] = c, start(3)[i] = d;
      }
    });
  }

  RandomWords operator[](Index lane) const {
    const auto word = [&](int n) { return static_cast<std::uint32_t>(words[n][lane]); };
    return {word(0), word(1), word(2), word(3)};
  }

  alignas(64) std::uint64_t words[4][Sheets::kLanes];
};

}  // namespace culprit::kernels::portable

namespace culprit::kernels::cpu {

void run(Device& device, const Random& kernel) { portable::run(device, kernel); }
void run(Device& device, const Dropout& kernel) { portable::run(device, kernel); }

}  // namespace culprit::kernels::cpu
