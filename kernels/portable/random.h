#pragma once

#include "kernels/portable/math.h"
#include "kernels/portable/packet.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::portable {

struct RandomWords {
  std::uint32_t a, b, c, d;
};

/// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011). A Word is 64 bits
/// or a vector of them, and only its lower half counts. multiply(word, factor) makes it their full product.
template <class Word, class Multiply>
CULPRIT_BODY void philox(Word& a, Word& b, Word& c, Word& d, std::uint64_t seed, Multiply multiply) {
  for (std::uint64_t round = 0; round < 10; ++round) {
    Word first = a, second = c;
    multiply(first, 0xD2511F53U);
    multiply(second, 0xCD9E8D57U);
    a = (second >> 32) ^ (b ^ (seed + round * 0x9E3779B9U));
    c = (first >> 32) ^ (d ^ ((seed >> 32) + round * 0xBB67AE85U));
    b = second;
    d = first;
  }
}

/// One block of a stream.
CULPRIT_BODY inline RandomWords philox_block(RandomStream stream, Index sheet, Index lane) {
  std::uint64_t a = lane, b = sheet, c = stream.offset, d = stream.offset >> 32;
  philox(a, b, c, d, stream.seed,
         [](std::uint64_t& word, std::uint32_t factor) { word = (word & 0xffffffffU) * factor; });
  return {static_cast<std::uint32_t>(a), static_cast<std::uint32_t>(b), static_cast<std::uint32_t>(c),
          static_cast<std::uint32_t>(d)};
}

/// The blocks of one sheet, by lane. A team that can make them faster all at once specialises this.
template <class Team>
struct SheetOfBlocks {
  RandomStream stream;
  Index sheet;
  CULPRIT_BODY RandomWords operator[](Index lane) const { return philox_block(stream, sheet, lane); }
};

/// Elements are drawn in sheets of kLanes Philox blocks. The values from one block lie kLanes apart, so
/// that neighbouring lanes write neighbouring elements.
struct Sheets {
  static constexpr int kLanes = 64;

  RandomStream stream;
  Index count;

  /// Calls `split(words, emit)` for each block, which must call emit(n, value) for each n below
  /// kPerBlock; that in turn calls `take(element, value)`.
  template <int kPerBlock, class Team, class Split, class Take>
  CULPRIT_BODY void draw(Index sheet, Team& team, Split split, Take take) const {
    const Index first = sheet * kLanes * kPerBlock;
    const SheetOfBlocks<Team> blocks{stream, sheet};
    const auto draw_where = [&](auto wanted) {
      team.each(kLanes, [&](Index lane) {
        split(blocks[lane], [&](int n, auto value) {
          const Index element = first + n * kLanes + lane;
          if (wanted(element)) take(element, value);
        });
      });
    };
    if (first + kLanes * kPerBlock <= count) return draw_where([](Index) { return true; });
    draw_where([&](Index element) { return element < count; });
  }

  template <class Device, class Body>
  void launch(Device& device, const Body& body) const {
    device.for_each_row(ceil_div(count, kLanes * Body::kPerBlock), kLanes * 16, body);
  }
};

/// In [0, 1), from the top `digits` bits.
template <class T>
CULPRIT_BODY T unit_interval(std::uint32_t word, int digits = 24) {
  return static_cast<T>(static_cast<std::int32_t>(word >> (32 - digits))) * (1 / static_cast<T>(1 << digits));
}

/// -log of a number strictly between 0 and 1.
template <class T>
CULPRIT_BODY T unit_exponential(std::uint32_t word) {
  return -math::log(unit_interval<T>(word | 0x100U));
}

template <class T>
struct Uniform {
  T low, high;
  int digits;  ///< No more than the output has, so that rounding to it cannot reach 1.
  CULPRIT_BODY T operator()(std::uint32_t word) const {
    const T value = low + (high - low) * unit_interval<T>(word, digits);
    return value == high ? low : value;
  }
};

template <class T>
struct Bernoulli {
  T probability;
  CULPRIT_BODY T operator()(std::uint32_t word) const { return unit_interval<T>(word) < probability; }
};

template <class T>
struct Exponential {
  T rate;
  CULPRIT_BODY T operator()(std::uint32_t word) const { return unit_exponential<T>(word) / rate; }
};

/// For the distributions that make one value from one word.
template <class T, class Transform>
struct WordBody {
  static constexpr int kPerBlock = 4;
  Sheets sheets;
  T* out;
  Transform transform;

  template <class Team>
  CULPRIT_BODY void operator()(Index sheet, Team& team) const {
    const auto split = [&](RandomWords words, auto emit) {
      emit(0, transform(words.a));
      emit(1, transform(words.b));
      emit(2, transform(words.c));
      emit(3, transform(words.d));
    };
    sheets.draw<kPerBlock>(sheet, team, split, [&](Index i, T value) { out[i] = value; });
  }
};

/// Box and Muller's method, on half a circle and with a random sign for the cosine.
template <class T>
struct NormalBody {
  static constexpr int kPerBlock = 4;
  Sheets sheets;
  T* out;
  T mean, deviation;

  template <class Team>
  CULPRIT_BODY void operator()(Index sheet, Team& team) const {
    const auto split = [&](RandomWords words, auto emit) {
      const auto pair = [&](int n, std::uint32_t distance, std::uint32_t direction) {
        const T radius = deviation * std::sqrt(2 * unit_exponential<T>(distance));
        const T angle = math::kPi<T> * (unit_interval<T>(direction) - T(0.5));
        emit(n, radius * math::small_sin(angle));
        emit(n + 1, (direction & 1 ? radius : -radius) * math::small_sin(math::kPi<T> / 2 - std::abs(angle)));
      };
      pair(0, words.a, words.b);
      pair(2, words.c, words.d);
    };
    sheets.draw<kPerBlock>(sheet, team, split, [&](Index i, T value) { out[i] = mean + value; });
  }
};

struct IntegerBody {
  static constexpr int kPerBlock = 2;
  Sheets sheets;
  Index* out;
  std::uint64_t low, range;
  std::uint64_t inverse = ~std::uint64_t{0} / range;

  /// bits % range, by Barrett's reduction, since a division takes as long as making the bits.
  CULPRIT_BODY std::uint64_t reduced(std::uint64_t bits) const {
    const std::uint64_t rest = bits - static_cast<std::uint64_t>(__uint128_t{bits} * inverse >> 64) * range;
    return least(rest, rest - range);  // The quotient was right, or one short.
  }

  template <class Team>
  CULPRIT_BODY void operator()(Index sheet, Team& team) const {
    const auto split = [](RandomWords words, auto emit) {
      emit(0, std::uint64_t{words.a} << 32 | words.b);
      emit(1, std::uint64_t{words.c} << 32 | words.d);
    };
    sheets.draw<kPerBlock>(sheet, team, split,
                           [&](Index i, std::uint64_t bits) { out[i] = low + reduced(bits); });
  }
};

template <class T, class Device>
void draw_floats(Device& device, const Random& kernel, T* out) {
  const Sheets sheets{kernel.stream, kernel.out.numel()};
  const T a = static_cast<T>(kernel.a), b = static_cast<T>(kernel.b);
  const int digits = kernel.out.dtype == DType::Float16 ? 11 : kernel.out.dtype == DType::BFloat16 ? 8 : 24;
  switch (kernel.distribution) {
    case Distribution::Normal: return sheets.launch(device, NormalBody<T>{sheets, out, a, b});
    case Distribution::Bernoulli: return sheets.launch(device, WordBody<T, Bernoulli<T>>{sheets, out, {a}});
    case Distribution::Exponential:
      return sheets.launch(device, WordBody<T, Exponential<T>>{sheets, out, {a}});
    default: return sheets.launch(device, WordBody<T, Uniform<T>>{sheets, out, {a, b, digits}});
  }
}

template <class Device>
void run(Device& device, const Random& kernel) {
  Staging staging(device.backend());
  if (kernel.distribution == Distribution::Integer) {
    const Sheets sheets{kernel.stream, kernel.out.numel()};
    const std::uint64_t low = cast<Index>(kernel.a), high = cast<Index>(kernel.b);
    const std::uint64_t range = greatest<std::uint64_t>(high - low, 1);
    sheets.launch(device, IntegerBody{sheets, staging.write<Index>(kernel.out), low, range});
  } else {
    with_float_type(kernel.out.dtype,
                    [&]<class T>(T) { draw_floats(device, kernel, staging.write<T>(kernel.out)); });
  }
  staging.finish();
}

/// Spends 16 random bits on an element, so `p` is met to within 2^-17.
template <class T, class Stored>
struct DropoutBody {
  static constexpr int kPerBlock = 8;
  Sheets sheets;
  Stored* out;
  const Stored* in;
  std::int32_t threshold;
  T scale;

  template <class Team>
  CULPRIT_BODY void operator()(Index sheet, Team& team) const {
    constexpr Index kSize = Sheets::kLanes * kPerBlock;
    const Index first = sheet * kSize, count = least(kSize, sheets.count - first);
    prefetch(in + first, count);
    prefetch(out + first, count);
    const auto split = [](RandomWords words, auto emit) {
      const auto halves = [&](int n, std::uint32_t word) {
        emit(n, word & 0xffffU);
        emit(n + 1, word >> 16);
      };
      halves(0, words.a);
      halves(2, words.b);
      halves(4, words.c);
      halves(6, words.d);
    };
    sheets.draw<kPerBlock>(sheet, team, split, [&](Index i, std::int32_t bits) {
      out[i] = cast<Stored>(widen(in[i]) * (bits < threshold ? 0 : scale));
    });
  }
};

template <class Device>
void run(Device& device, const Dropout& kernel) {
  const DType dtype =
      kernel.out.dtype == kernel.in.dtype ? kernel.in.dtype : std::max(kernel.in.dtype, DType::Float32);
  with_stored_float<Device>(dtype, [&]<class Stored>(Stored) {
    using T = Widened<Stored>;
    Staging staging(device.backend());
    const Sheets sheets{kernel.stream, kernel.out.numel()};
    sheets.launch(device, DropoutBody<T, Stored>{sheets, staging.write<Stored>(kernel.out),
                                                 staging.read<Stored>(kernel.in),
                                                 static_cast<std::int32_t>(std::lround(kernel.p * 65536)),
                                                 static_cast<T>(kernel.p < 1 ? 1 / (1 - kernel.p) : 0)});
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
